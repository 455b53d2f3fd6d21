"""Reading pickles without running code from them."""

import io
import pickle
from typing import Any

from evoarch import UserError

ALLOWED = {
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return super().find_class(module, name)


def load_restricted_pickle(data: bytes, name: str) -> Any:
    """Load plain data and NumPy arrays. Any other class raises a UserError that names `name`."""
    try:
        return _RestrictedUnpickler(io.BytesIO(data)).load()
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(f"{name} is damaged or unsafe: {error}.") from None
