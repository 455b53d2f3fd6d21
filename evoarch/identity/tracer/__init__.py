"""Holds only `sitecustomize`, because this directory is put on the `PYTHONPATH` of children."""
