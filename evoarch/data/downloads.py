"""Downloads with checksums, retries and resumption of partial files."""

import hashlib
import os
import time
from http import HTTPStatus
from pathlib import Path

from evoarch.data.sources import data_dir
from evoarch.errors import UserError
from evoarch.support.locks import acquire_lock
from evoarch.support.progress import Progress

RETRY_DELAYS = (0.25, 0.5, 1, 2, 4)
"""The seconds before each retry. An attempt that extends the partial file resets the sequence."""

RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)


def download(host: str, path: str, sha256: str) -> Path:
    """Download a file to the data store, unless it is there already.

    Args:
        host: The base URL. The environment variable `EVOARCH_MIRROR` replaces it.
        path: The file's path below `host`.
        sha256: The file's expected SHA-256 checksum, in hexadecimal.

    Returns:
        The path of the verified file.

    Raises:
        UserError: If the download fails after retries, or the checksum differs.
    """
    url = f"{(os.environ.get('EVOARCH_MIRROR') or host).rstrip('/')}/{path}"
    name = path.rpartition("/")[2]
    file = data_dir() / "downloads" / f"{sha256[:12]}-{name}"
    partial_path = file.with_name(f"{file.name}.part")
    with acquire_lock(file.with_name(f".{file.name}.lock")):
        if _has_checksum(file, sha256):
            return file
        for _ in range(2 if partial_path.exists() else 1):  # an old file may be corrupt
            with Progress(f"Downloading {name}") as progress:
                _download_with_retries(url, partial_path, progress)
            if _has_checksum(partial_path, sha256):
                return partial_path.replace(file)
            partial_path.unlink()
    raise UserError(
        f"{url} has the wrong checksum (expected SHA-256 {sha256}), so it was not kept. "
        "The server may have sent an error page or a truncated file."
    )


def _has_checksum(path: Path, sha256: str) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _get_file_size(partial_path: Path) -> int:
    return partial_path.stat().st_size if partial_path.exists() else 0


def _download_with_retries(url: str, partial_path: Path, progress: Progress) -> None:
    import requests

    delays, max_size = iter(RETRY_DELAYS), _get_file_size(partial_path)
    while True:
        try:
            return _download_remainder(url, partial_path, progress)
        except requests.RequestException as error:
            if _get_file_size(partial_path) > max_size:
                delays, max_size = iter(RETRY_DELAYS), _get_file_size(partial_path)
            status = None if error.response is None else error.response.status_code
            is_unrecoverable = isinstance(error, ValueError) or status not in (
                None,
                *RETRYABLE_STATUSES,
            )
            if is_unrecoverable or (delay := next(delays, None)) is None:
                hint = (
                    " The partial file is kept: fetch again to resume."
                    if _get_file_size(partial_path)
                    else ""
                )
                raise UserError(f"Could not download {url}: {error}.{hint}") from None
            time.sleep(delay)


def _download_remainder(url: str, partial_path: Path, progress: Progress) -> None:
    import requests

    headers = {"Accept-Encoding": "identity"}  # otherwise a range would count compressed bytes
    if offset := _get_file_size(partial_path):
        headers["Range"] = f"bytes={offset}-"
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        with partial_path.open(
            "ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
        ) as file:
            size = file.tell() + int(response.headers.get("Content-Length", 0))
            for chunk in response.iter_content(2**16):
                file.write(chunk)
                progress.update(file.tell() / size if size else 0, f"{file.tell() / 1e6:.1f} MB")
