"""Tune a support vector machine. Only the two marked lines differ from a randomized search."""

from scipy.stats import loguniform
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from evoarch_sklearn import EvolutionarySearchCV  # changed

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

model = make_pipeline(StandardScaler(), SVC())
distributions = {
    "svc__C": loguniform(1e-2, 1e3),
    "svc__gamma": loguniform(1e-5, 1),
    "svc__class_weight": [None, "balanced"],
}
search = EvolutionarySearchCV(model, distributions, n_iter=20, random_state=0)  # changed
search.fit(X_train, y_train)

print("best parameters:", search.best_params_)
print(f"cross-validation accuracy: {search.best_score_:.3f}")
print(f"test accuracy: {search.score(X_test, y_test):.3f}")
