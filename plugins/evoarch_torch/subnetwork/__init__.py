"""The search for the best sub-network of a trained model.

`api`, `problem`, `space`, `cost_model`, `mutation`, `algorithm` and `section` do not import
PyTorch when they are loaded. The other modules do:

1. `structure` finds what can be cut, with `channel_groups`, `attention_heads`, `residual_blocks`
   and `pretrained_config`, and `verification` checks each finding numerically.
2. `supernet` ranks the units (`ranking`) and prepares the refit (`regression`, `batch_norm`).
3. `space_factory` derives the genes, their costs and their estimated errors.
4. For each design, `supernet` makes a `plan`, applies it to a copy of the model, and refits it.
"""
