"""A tiny Lightning training whose curve is noisy, and that uses every kind of resumable state."""

import lightning
import torch
from torch.utils.data import DataLoader

generator = torch.Generator().manual_seed(0)
ROWS = list(zip(*(torch.randn(24, size, generator=generator) for size in (4, 1)), strict=True))


class Regressor(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 16), torch.nn.Dropout(0.3), torch.nn.Linear(16, 1)
        )

    def compute_loss(self, batch):
        return (self.layers(batch[0]) - batch[1]).square().mean()

    def training_step(self, batch, batch_index):
        self.log("train_loss", loss := self.compute_loss(batch), on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_index):
        self.log("val_loss", self.compute_loss(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.rate)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.7, patience=0)
        scheduler = {"scheduler": plateau, "monitor": "train_loss", "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}


def compute_validation_loss(checkpoint_path):
    model = Regressor.load_from_checkpoint(checkpoint_path).eval()
    return model.compute_loss(next(iter(DataLoader(ROWS[16:], 8)))).item()


def fit_model(rate, seed, callbacks, generator=None, validates=True, **options):
    lightning.seed_everything(seed, verbose=False)
    defaults = {"max_epochs": 5, "accelerator": "cpu", "logger": False}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(callbacks=callbacks, **defaults | quiet | options)
    training_loader = DataLoader(ROWS[:16], 4, shuffle=True, generator=generator)
    trainer.fit(Regressor(rate), training_loader, DataLoader(ROWS[16:], 8) if validates else None)
    return trainer
