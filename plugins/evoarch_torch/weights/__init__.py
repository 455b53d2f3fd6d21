"""Checkpoints of a training loop, and weights that pass from one design to another.

`epochs` is the loop, which uses `checkpoints` to resume or continue a training. To inherit,
`alignment` pairs the modules of two models, `transfer` copies their tensors, and `identity`
initializes the inserted ones. `files` and `writer` store them, and `loading` returns the best
model.
"""
