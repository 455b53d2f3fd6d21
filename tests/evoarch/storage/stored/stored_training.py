import os


def loss(design, context):
    if os.environ.get("STOP_AT") == str(context.id):
        raise KeyboardInterrupt
    return design.get("x", 0)


def length(design, context):
    return loss(design, context) + len(str(design))
