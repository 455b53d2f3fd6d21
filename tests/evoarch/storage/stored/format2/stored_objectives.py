import os

SCALE = 2


def compute_loss(design, context):
    if os.environ.get("STOP_AT") == str(context.id):
        raise KeyboardInterrupt
    return SCALE * (len(str(design)) % 7) + context.id / 100


def yield_losses(design, context):
    for step in range(1, 4):
        yield design["x"] + 1 / step
        compute_loss(design, context)


def is_valid(design):
    return design["width"] != 3


def flip_first_bit(individual):
    individual[0] = 1 - individual[0]
    return (individual,)
