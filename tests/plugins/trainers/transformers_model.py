"""A tiny training with the Transformers `Trainer`, whose curve is noisy."""

import torch
import transformers

generator = torch.Generator().manual_seed(0)
ROWS = [
    {"inputs": torch.randn(4, generator=generator), "labels": torch.randn(1, generator=generator)}
    for _ in range(24)
]


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 16), torch.nn.Dropout(0.3), torch.nn.Linear(16, 1)
        )

    def forward(self, inputs, labels):
        outputs = self.layers(inputs)
        return {"loss": (outputs - labels).square().mean(), "logits": outputs}


def create_trainer(rate, seed, callbacks, eval_dataset=ROWS[16:], **options):
    transformers.set_seed(seed)
    defaults = {
        "output_dir": "model",
        "num_train_epochs": 5,
        "per_device_train_batch_size": 4,
        "eval_strategy": "epoch",
        "lr_scheduler_type": "cosine_with_min_lr",
        "lr_scheduler_kwargs": {"min_lr_rate": 0.8},
        "use_cpu": True,
        "disable_tqdm": True,
    }
    arguments = transformers.TrainingArguments(learning_rate=rate, **defaults | options)
    return transformers.Trainer(
        Regressor(),
        arguments,
        train_dataset=ROWS[:16],
        eval_dataset=eval_dataset,
        callbacks=callbacks,
    )
