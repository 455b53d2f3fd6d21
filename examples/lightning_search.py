"""Tunes a Lightning classifier of handwritten digits. The two marked lines connect the trainer."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader

import evoarch
from evoarch_torch.lightning import ReportCallback  # changed


class Classifier(lightning.LightningModule):
    def __init__(self, width, rate):
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)
        )

    def training_step(self, batch, batch_index):
        return torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch, batch_index):
        self.log("val_loss", self.training_step(batch, batch_index), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)


def train_model(design, context):
    lightning.seed_everything(context.seed, verbose=False)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    rows = list(zip(images.float() / 16, labels, strict=True))
    checkpoint = ModelCheckpoint(monitor="val_loss", filename="best")
    trainer = lightning.Trainer(
        max_epochs=6,
        callbacks=[checkpoint, ReportCallback(context, monitor="val_loss")],  # changed
        enable_progress_bar=False,
    )
    model = Classifier(design["width"], design["rate"])
    trainer.fit(model, DataLoader(rows[:1400], 200, shuffle=True), DataLoader(rows[1400:], 400))


if __name__ == "__main__":
    space = {"width": evoarch.Int(8, 128, log=True), "rate": evoarch.Float(1e-3, 0.3, log=True)}
    result = evoarch.search(
        train_model, space, direction="minimize", budget={"steps": 36}, output="outputs/lightning"
    )
    best_model = Classifier.load_from_checkpoint(result.best_folder / "checkpoints/best.ckpt")
    print(result)
