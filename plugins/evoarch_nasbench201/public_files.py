"""The test accuracies and CIFAR-10's 12-epoch results, from six small public files."""

import numpy as np
import polars as pl

import evoarch
from evoarch.data import download
from evoarch_nasbench201.low_fidelity import SHORT_SCHEMA
from evoarch_nasbench201.pickles import load_restricted_pickle
from evoarch_nasbench201.table import INSTALLED, SHORT_NAMES, load_installed_table

HOST = "https://raw.githubusercontent.com"
SOURCE = f"{INSTALLED}; test accuracies from constrained-tpe, NAS-Landscapes and FreeREA"

TRAININGS = (
    "nabenabe0928/constrained-tpe/2476ed022c56c07856d19dc9f7636d20453f008c"
    "/targets/nasbench201/metric_vals.pkl",
    "f912d67de5e800e7121bb9faecf596aa2a9b950d0b8432493a85607c224a2228",
)
CIFAR10_MEANS = (
    "gabro8a/NAS-Landscapes/abd5221948d901f765e3bc61d0175a3c1c52b802/data/accuracy/cifar10_avg.csv",
    "1fc89edb42c804223ea2f520a3a65b5e10d8c34bc2d1bbca6bc4b4b38a193827",
)
SHORT_MEANS = (
    "hzf1174/RoBoT/ead6c2f4e9f6db932ca3929d43cee19df8d30ce7/data/nb2_cf10_hp12_info.p",
    "1217bae8967cc2539bb7a09a2ebe47b8ca19e1813d959bc0b2ad6472e6a67497",
)
SHORT_SOURCE = "RoBoT's copy: means over seeds, which are less noisy than one training"
_FREE_REA = "NiccoloCavagnero/FreeREA/9c2a726cd3adf526c43ae52a515a8fc5ea927fe7/cached_metrics/nats"
TEST_MEANS = {
    "cifar10-valid": (
        f"{_FREE_REA}/cifar10/accuracies.csv",
        "a41e06dbbd097df080ee6eb3eb8c6a92d589a0f53d51d66147155fcddbcacd2d",
    ),
    "cifar100": (
        f"{_FREE_REA}/cifar100/accuracies.csv",
        "f6487d29eb75cfa40dd1741d7d77f36e935828613576f8ea2d838482f1e10169",
    ),
    "ImageNet16-120": (
        f"{_FREE_REA}/ImageNet16-120/accuracies.csv",
        "b2c6c6b30cb9dd429106cdca913bf908680a4dc1d53199e062aa1ffae1a9bf9a",
    ),
}


def fetch_table() -> pl.DataFrame:
    """Return the installed table, with the downloaded mean test accuracies."""
    trainings = load_restricted_pickle(download(HOST, *TRAININGS).read_bytes(), "metric_vals.pkl")
    frames = []
    for dataset, short in SHORT_NAMES.items():
        frame = load_installed_table(dataset)
        index = frame["arch_index"].to_numpy()
        if dataset == "cifar10-valid":
            # Here the pickle's `loss` repeats the validation accuracy.
            original_test = _download_column(CIFAR10_MEANS, "test-accuracy")
        else:
            original_test = np.bincount(index, 100 - trainings[short]["loss"]) / np.bincount(index)
        test = _download_column(TEST_MEANS[dataset], "accuracy")
        frames.append(
            frame.with_columns(ori_test_acc_mean=original_test[index], test_acc_mean=test[index])
        )
    return pl.concat(frames)


def fetch_short_trainings() -> pl.DataFrame:
    """Download the 12-epoch results on CIFAR-10."""
    entries = load_restricted_pickle(
        download(HOST, *SHORT_MEANS).read_bytes(), "nb2_cf10_hp12_info.p"
    )
    rows = [
        (entry["arch"], "cifar10-valid", 0, float(entry["valacc"]), float(entry["cost"]))
        for entry in entries
    ]
    return pl.DataFrame(rows, SHORT_SCHEMA, orient="row")


def _download_column(file: tuple[str, str], column: str) -> evoarch.Floats:
    table = pl.read_csv(download(HOST, *file).read_bytes(), columns=["index", column])
    return table.sort("index")[column].to_numpy()
