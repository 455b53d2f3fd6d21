"""Tunes a small BERT that tells whether a sequence has a token. The two marked lines connect it."""

import torch
import transformers

import evoarch
from evoarch_torch.transformers import ReportCallback  # changed


def train_model(design, context):
    tokens = torch.randint(12, (320, 8), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row, "labels": int(7 in row)} for row in tokens]
    transformers.set_seed(context.seed)
    config = transformers.BertConfig(
        vocab_size=12,
        hidden_size=design["width"],
        intermediate_size=2 * design["width"],
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    arguments = transformers.TrainingArguments(
        output_dir="model",
        learning_rate=design["rate"],
        num_train_epochs=4,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=64,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        load_best_model_at_end=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        arguments,
        train_dataset=rows[:256],
        eval_dataset=rows[256:],
        callbacks=[ReportCallback(context, metric="eval_loss")],  # changed
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    space = {"width": [16, 32], "rate": evoarch.Float(1e-3, 0.03, log=True)}
    result = evoarch.search(
        train_model, space, direction="minimize", budget={"steps": 16}, output="outputs/bert"
    )
    best_model = transformers.BertForSequenceClassification.from_pretrained(
        result.best_folder / "model"
    )
    print(result)
