"""Streaming the official TFRecord files."""

import functools
import json
import struct
from array import array
from binascii import a2b_base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
from google_crc32c import value as crc32c

from evoarch import UserError
from evoarch.data import Progress
from evoarch_nasbench101.graphs import OPERATIONS

MAX_RECORD_LENGTH = 1_000_000
DIGITS = {"input": "", "output": "", ",": ""} | {name: str(n) for n, name in enumerate(OPERATIONS)}


def compute_checksum(data: bytes) -> bytes:
    """Compute TFRecord's masked CRC-32C."""
    crc = crc32c(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def read_payloads(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each record's byte offset and payload, after verifying its checksums."""
    size, offset, lengths = path.stat().st_size, 0, dict[bytes, int]()
    with path.open("rb", buffering=2**20) as file, Progress(f"Reading {path.name}") as progress:
        read, next_report_offset = file.read, 0
        while header := read(12):
            length = lengths.get(header) or lengths.setdefault(
                header, _parse_length(header, path, offset)
            )
            payload, trailer = read(length), read(4)
            if trailer != compute_checksum(payload):
                problem = "is cut short" if len(trailer) < 4 else "has the wrong checksum"
                raise UserError(f"{path}: the record at byte {offset:,} {problem}.")
            yield offset, payload
            offset += length + 16
            if offset > next_report_offset:
                next_report_offset += 2**20
                progress.update(offset / size)


def _parse_length(header: bytes, path: Path, offset: int) -> int:
    if header[8:] == compute_checksum(header[:8]):
        (length,) = struct.unpack("<Q", header[:8])
        if length <= MAX_RECORD_LENGTH:
            return length
    if offset:
        problem = "is cut short" if len(header) < 12 else "has a corrupt length"
        raise UserError(f"{path}: the record at byte {offset:,} {problem}.")
    if header.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise UserError(f"{path} is an HTML or XML page, probably a failed download's error page.")
    raise UserError(f"{path} is neither a NAS-Bench-101 TFRecord nor a Parquet table.")


@functools.cache
def build_metrics_class() -> Any:
    """Build a protobuf class for the fields of the official `ModelMetrics` that are read."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="metrics.proto")
    point = file.message_type.add(name="Point")
    for number, name in ((2, "time"), (4, "validation"), (5, "test")):
        point.field.add(
            name=name, number=number, type=field.TYPE_DOUBLE, label=field.LABEL_OPTIONAL
        )
    metrics = file.message_type.add(name="Metrics")
    metrics.field.add(name="params", number=2, type=field.TYPE_INT32, label=field.LABEL_OPTIONAL)
    metrics.field.add(
        name="points",
        number=1,
        type=field.TYPE_MESSAGE,
        type_name="Point",
        label=field.LABEL_REPEATED,
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Metrics"))


def read_trainings(path: Path) -> pl.DataFrame:
    """Read the final metrics of each training, with its `epochs`, in the file's order."""
    parse, decode = build_metrics_class().FromString, json.JSONDecoder().raw_decode
    cells: dict[tuple[str, str], int] = {}
    official: list[tuple[str, int]] = []
    cell_indices, values, epoch_counts = array("q"), array("d"), array("q")
    for offset, payload in read_payloads(path):
        try:
            name, epochs, adjacency, operations, metrics = decode(payload.decode())[0]
            epoch_counts.append(int(epochs))
            last = (parsed := parse(a2b_base64(metrics))).points[-1]
            # Adding "" raises a TypeError for a field that is not a string.
            cell_indices.append(cells.setdefault((adjacency + "", operations + ""), len(cells)))
            if len(official) < len(cells):
                official.append((name + "", parsed.params))
        except (ValueError, TypeError, LookupError, message.DecodeError) as error:
            raise UserError(
                f"{path}: the record at byte {offset:,} is no training ({error})."
            ) from None
        values.extend((last.validation, last.test, last.time))
    if not cells:
        raise UserError(f"{path} has no records: it is empty.")
    cell_table = pl.DataFrame({"adjacency": [a for a, _ in cells], "ops": [o for _, o in cells]})
    cell_table = cell_table.with_columns(pl.col("ops").str.replace_many(DIGITS))
    cell_table = cell_table.hstack(pl.DataFrame(official, ["hash", "params"], orient="row"))
    validation, test, time = np.reshape(values, (-1, 3)).T
    return cell_table[np.asarray(cell_indices)].with_columns(
        epochs=np.asarray(epoch_counts),
        trial=np.arange(len(cell_indices)),
        valid_acc=100 * validation,
        test_acc=100 * test,
        train_time=time,
    )
