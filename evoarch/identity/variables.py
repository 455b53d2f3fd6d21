"""Environment variables as dependencies. Only salted hashes of their values are stored."""

import hashlib
import os
import re
import secrets
import zlib
from collections.abc import Iterable, Mapping

from evoarch.identity.volatile import normalize_volatile_text
from evoarch.support.secrets import MIN_SUBSTRING_LENGTH, encode_secrets

_INFRASTRUCTURE = re.compile(
    r"(?!SLURM_ARRAY_TASK_ID)(SLURMD?|PBS|LSB|RAY|SUBMITIT|SSH|NCCL|EVOARCH|PYTEST|XDG)_.*"
    r"|.*_VISIBLE_DEVICES|.*_NUM_THREADS|(LOCAL_)?RANK|MASTER_(ADDR|PORT)|JOB_ID|HOSTNAME"
    r"|TMPDIR|TE?MP|(OLD)?PWD|(PYTHON|LD_LIBRARY_)?PATH|TERM|COLUMNS|LINES|DISPLAY|SHLVL|_"
)
_REFERENCE = re.compile(r"""(?:oc\.env: *|\$\{?(?=[A-Z])|(?i:env)[(\[{.]["']?)([A-Za-z_]\w*)""")
_MARKER = re.compile(r"\$\{secret:([^{}]+)\}")

_worker_variables: set[str] = set()


def is_compared_variable(name: str) -> bool:
    """Return false for a variable that says where a trial runs, rather than what it computes."""
    return not _INFRASTRUCTURE.fullmatch(name) and name not in _worker_variables


def compute_variable_checksums() -> dict[str, int]:
    """Return a checksum of each variable, which is too short to reveal its value."""
    return {name: zlib.crc32(os.fsencode(value)) & 0xFFFF for name, value in os.environ.items()}


def ignore_worker_variables(search_checksums: Mapping[str, int]) -> None:
    """Stop recording the variables that differ from the search's, which could not compare them."""
    differences = search_checksums.items() ^ compute_variable_checksums().items()
    _worker_variables.update(name for name, _ in differences)


def find_variable_references(text: str) -> set[str]:
    """Return the variables that a script or config names, as in `$NAME` or `${oc.env:NAME}`."""
    return set(_REFERENCE.findall(text))


def hash_variable(value: str | None) -> str | None:
    """Return a new salt and the value's hashes, separated by colons, or None if it is unset."""
    salt = secrets.token_hex(8)
    return None if value is None else ":".join([salt, *sorted(_compute_hashes(value, salt))])


def is_variable_unchanged(name: str, stored_hash: str | None) -> bool:
    value = os.environ.get(name)
    if value is None or stored_hash is None:
        return value is None and stored_hash is None
    salt, *hashes = stored_hash.split(":")
    return not _compute_hashes(value, salt).isdisjoint(hashes)


def _compute_hashes(value: str, salt: str) -> set[str]:
    """Hash the value, and its normalized form if it holds a time or a temporary path."""
    return {
        hashlib.pbkdf2_hmac("sha256", os.fsencode(form), salt.encode(), 10_000, 8).hex()
        for form in {value, normalize_volatile_text(value)}
    }


def encode_paths(paths: Iterable[str], variable_names: Iterable[str]) -> list[str]:
    """Replace the values of secrets and of the named variables by references to them."""
    text = encode_secrets("\0".join(paths))
    for name in variable_names:
        if len(value := os.environ.get(name, "")) >= MIN_SUBSTRING_LENGTH:
            text = text.replace(value, f"${{secret:{name}}}")
    return text.split("\0") if text else []


def decode_path(path: str) -> str:
    """Reverse `encode_paths`. The reference to an unset variable stays."""
    if "$" not in path:
        return path
    return _MARKER.sub(lambda match: os.environ.get(match[1], match[0]), path)
