"""Finds the functions that a trial may call although its code does not name them.

Those are overloads, property setters, hooks and entries of a library's registry. The garbage
collector knows them all, so no way of registering a function has to be recognized.
"""

import gc
import traceback
from collections.abc import Mapping
from types import FrameType, FunctionType
from typing import Any


def find_registered_functions(namespace: dict[str, Any]) -> list[FunctionType]:
    """Return a module's live functions that an object other than the module refers to.

    Functions on the call stack are left out: they start the search, and may hold its budget.
    """
    running = {frame.f_code for frame, _ in traceback.walk_stack(None)}
    functions = tuple(
        referrer
        for referrer in gc.get_referrers(namespace)
        if type(referrer) is FunctionType
        and referrer.__globals__ is namespace
        and referrer.__code__ not in running
    )
    registered_ids = {
        id(referent)
        for referrer in gc.get_referrers(*functions)
        if referrer is not namespace and referrer is not functions
        if type(referrer) is not FrameType
        for referent in gc.get_referents(referrer)
    }
    return [function for function in functions if id(function) in registered_ids]


def get_definitions(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the functions and classes that a module defines at its top level."""
    return {
        name: value
        for name, value in namespace.items()
        if isinstance(value, FunctionType | type) and value.__module__ == namespace.get("__name__")
    }
