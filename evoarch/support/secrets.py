"""Keeps the values of `${oc.env:NAME}` interpolations out of stored results and messages.

The names of those variables are listed in the environment variable `EVOARCH_SECRET_VARIABLES`, so
that worker processes inherit the list together with the values.
"""

import functools
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, AnyStr, TextIO
from urllib.parse import quote, quote_plus

from evoarch.errors import UserError

__all__ = ["redact_secrets"]

REGISTRY_VARIABLE = "EVOARCH_SECRET_VARIABLES"

MIN_LENGTH = 4
"""A shorter value, such as `1`, cannot be told apart from unrelated text in a message."""

MIN_SUBSTRING_LENGTH = 8
"""A shorter value is replaced only where it is not a part of a longer word or number."""

EXPRESSION = re.compile(r"\$\{\s*oc\.env:\s*(\w+)\s*(?:,[^{}]*)?\}")
_MARKER = re.compile(r"\$\{secret:([^{}]+)\}")
_CONCEALED_SETTING = re.compile(r"(.*\$\{.*) #([0-9a-f]{16})", re.DOTALL)


def register_secret_variable(name: str) -> None:
    """Treat the value of the environment variable `name` as a secret from now on."""
    os.environ[REGISTRY_VARIABLE] = ",".join(sorted({*_get_secrets(), name}))


def get_secret_environment() -> dict[str, str]:
    """Return the variables that a worker needs if it does not inherit this environment."""
    secrets = _get_secrets()
    return secrets | {REGISTRY_VARIABLE: ",".join(secrets)} if secrets else {}


def redact_secrets(value: Any) -> Any:
    """Replace each secret by its expression, `${oc.env:NAME}`.

    Args:
        value: A string, bytes, or dicts and lists of those. Other values are returned unchanged.
    """
    if REGISTRY_VARIABLE not in os.environ:
        return value
    if isinstance(value, str | bytes):
        text: Any = value
        replacements = {
            form: f"${{oc.env:{name}}}"
            for name, secret in _get_secrets().items()
            for form in _list_printed_forms(secret)
        }
        # An expression maps to itself, so that redacting twice changes nothing.
        return _replace_all(text, replacements | {form: form for form in replacements.values()})
    if isinstance(value, dict):
        return {key: redact_secrets(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(redact_secrets, value))
    return value


def encode_secrets(data: AnyStr) -> AnyStr:
    """Replace each secret by `${secret:NAME}`, in a path or a pickle that is read back later."""
    return _replace_all(data, {value: f"${{secret:{n}}}" for n, value in _get_secrets().items()})


def decode_secrets(data: AnyStr) -> AnyStr:
    """Reverse `encode_secrets`.

    Raises:
        UserError: If one of the variables is not set in this process.
    """
    if isinstance(data, bytes):
        return os.fsencode(decode_secrets(os.fsdecode(data)))
    for name in _MARKER.findall(data):
        if name not in os.environ:
            raise UserError(f"The settings use ${{oc.env:{name}}}, but {name} is not set. Set it.")
    return _MARKER.sub(lambda match: os.environ[match[1]], data)


def conceal_setting(expression: str, value: Any) -> str:
    """Return the stored form of a secret setting: its expression, and a hash of its JSON value."""
    return f"{expression} #{_hash_secret(json.dumps(value, sort_keys=True))}"


def reveal_setting(stored: Any) -> Any:
    """Return the value of a concealed setting if the environment still gives it, else `stored`."""
    if not (concealed := _CONCEALED_SETTING.fullmatch(str(stored))):
        return stored
    value = EXPRESSION.sub(lambda match: os.environ.get(match[1], ""), concealed[1])
    return value if conceal_setting(concealed[1], value) == stored else stored


def align_concealed_settings(
    stored: Mapping[str, Any], current: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `stored` flat settings in a form that can be compared with the `current` ones.

    A value may be concealed on one side only, or under another expression. Equal values become
    equal entries, and a stored value is concealed if the current one is.
    """
    aligned = dict(stored)
    for key in stored.keys() & current.keys():
        old, new = (_CONCEALED_SETTING.fullmatch(str(side[key])) for side in (stored, current))
        if old and (new[2] == old[2] if new else conceal_setting(old[1], current[key]) == old[0]):
            aligned[key] = current[key]
        elif new and not old:
            aligned[key] = conceal_setting(new[1], stored[key])
    return aligned


@contextmanager
def redact_standard_streams() -> Iterator[None]:
    """Redact what this process writes to `sys.stdout` and `sys.stderr`."""
    stdout: Any = _RedactingStream(sys.stdout)
    stderr: Any = _RedactingStream(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


class _RedactingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact_secrets(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _get_secrets() -> dict[str, str]:
    names = os.environ.get(REGISTRY_VARIABLE, "").split(",")
    return {name: os.environ[name] for name in names if name in os.environ}


def _list_printed_forms(secret: str) -> list[str]:
    """List the value, its escaped forms, and the long words that a command line splits it into."""
    words = [word for word in secret.split() if len(word) >= MIN_SUBSTRING_LENGTH]
    data = os.fsencode(secret)
    in_urls = [quote(data), quote(data, safe=""), quote_plus(data)]
    return [secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], *in_urls, *words]


def _replace_all(data: AnyStr, replacements: Mapping[str, str]) -> AnyStr:
    patterns = [
        re.escape(text)
        if len(text) >= MIN_SUBSTRING_LENGTH
        else rf"(?<![^\W_])(?<!\d\.){re.escape(text)}(?![^\W_])"
        for text in sorted(replacements, key=len, reverse=True)
        if len(text) >= MIN_LENGTH
    ]
    if not patterns:
        return data
    text = re.sub("|".join(patterns), lambda match: replacements[match[0]], os.fsdecode(data))
    return os.fsencode(text) if isinstance(data, bytes) else text


@functools.cache
def _hash_secret(text: str) -> str:
    """Use a password hash, which makes guessing slow. The salt is fixed, to compare jobs."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"evoarch", 100_000, dklen=8).hex()
