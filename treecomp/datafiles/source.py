"""Open a data file or standard input, and tell its format by its first bytes."""

import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import IO

import pyarrow as pa

from treecomp.datafiles.parts import STANDARD_INPUT, DataPart
from treecomp.errors import FileError, InputError, MissingFileError


class Format(Enum):
    DELIMITED = "CSV"
    JSON_LINES = "JSON Lines"
    PARQUET = "Parquet"
    ARROW_FILE = "Arrow IPC"
    ARROW_STREAM = "Arrow stream"
    NPY = "npy"


class EmptyFileError(InputError):
    """A file has neither columns nor rows. Among several files, that is no fault."""


_BUFFER_BYTES = 1 << 16
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
}
_BINARY_FORMATS = {
    b"PAR1\x15": Format.PARQUET,
    b"ARROW1\0\0": Format.ARROW_FILE,
    b"\xff\xff\xff\xff": Format.ARROW_STREAM,
    b"\x93NUMPY": Format.NPY,
}
_UNSUPPORTED_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet or a zip archive",
    (b"FEA1\0",): "a Feather file of version 1",
    (b"Obj\x01",): "an Avro file",
    (b"\xfd7zXZ",): "compressed with xz",
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a pickle",
}
# More than a brace, since a CSV file can start with an identifier such as {3F2504E0}.
_JSON_OBJECT = rb'\{\s*("([^"\\]|\\.)*"\s*:|\}\s*(\{|$))'
_MARKS_AND_ZEROS = b"\xef\xbb\xbf\xff\xfe\0"  # Without them, UTF-16 and UTF-32 look like ASCII.


@dataclass(frozen=True, slots=True)
class DataFile:
    name: str  # For messages.
    path: Path  # Of a copy, if the format's reader must seek or start again and the file cannot.
    format: Format
    partitions: dict[str, str | None]
    head: bytes  # The first bytes of `stream`, which still holds them unless they were copied.
    stream: io.BufferedReader  # Decompressed.
    raw: IO[bytes]  # Before decompression.

    def progress(self) -> float | None:
        """Return the fraction that has been read, if the file has a size."""
        is_file = isinstance(self.raw, io.BufferedReader) and self.raw.seekable()
        size = os.fstat(self.raw.fileno()).st_size if is_file else 0
        return self.raw.tell() / size if size else None


@contextmanager
def open_data_file(part: DataPart, *, name: str | None = None) -> Iterator[DataFile]:
    """Open a part, and tell its format. `name` is what messages call it, if not by its path."""
    path = Path(part.name)
    is_standard_input = part.name == STANDARD_INPUT
    name = name or ("standard input" if is_standard_input else part.name)
    with ExitStack() as stack:
        with explaining_errors(name):
            raw = (
                sys.stdin.buffer if is_standard_input else stack.enter_context(path.open("rb", _BUFFER_BYTES))
            )
            start = raw.peek() if isinstance(raw, io.BufferedReader) else b""
            codecs = (codec for codec, magic in _COMPRESSIONS.items() if re.match(magic, start))
            compression = next(codecs, None)
            is_pipe = is_standard_input or not raw.seekable()
            if isinstance(raw, io.BufferedReader) and not is_pipe and not compression:
                stream = raw
            else:  # Arrow also waits for a pipe to fill the buffer, so that `head` is whole.
                stream = io.BufferedReader(pa.input_stream(raw, compression), _BUFFER_BYTES)
            head = stream.peek()
            file_format = _format(name, head)
            must_seek = file_format in (Format.PARQUET, Format.ARROW_FILE, Format.NPY)
            if (must_seek and (is_pipe or compression)) or (file_format is Format.JSON_LINES and is_pipe):
                folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                path = Path(folder, "copy")
                with path.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
        yield DataFile(name, path, file_format, part.partitions, head, stream, raw)


def _format(name: str, head: bytes) -> Format:
    for magic, file_format in _BINARY_FORMATS.items():
        if head.startswith(magic):
            return file_format
    for magics, description in _UNSUPPORTED_FORMATS.items():
        if head.startswith(magics):
            raise InputError(f"{name} is {description}. Save the data as CSV, JSON Lines or Parquet.")
    # Even with no rows these formats have a schema, so this is no empty part.
    if not head and name.lower().endswith((".parquet", ".arrow", ".feather", ".npy")):
        raise InputError(f"{name} is empty, so its writer did not finish. Write it again.")
    text = head.translate(None, _MARKS_AND_ZEROS).lstrip()
    if re.match(rb"\[\s*" + _JSON_OBJECT, text):
        raise InputError(f"{name} is one JSON array. Write JSON Lines, with an object on each line.")
    # With this name, a stray line above the objects is better reported as a fault in JSON.
    find = re.search if name.lower().endswith((".jsonl", ".ndjson")) else re.match
    return Format.JSON_LINES if find(b"(?m:^)" + _JSON_OBJECT, text) else Format.DELIMITED


@contextmanager
def explaining_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise MissingFileError(f"{name} does not exist. Check the path.") from None
    except OSError as error:
        if error.errno is None:  # It comes from Arrow's decompressor, not from the system.
            raise InputError(
                f"{name} is a cut or damaged compressed file ({error}). Get it again."
            ) from error
        raise FileError(f"Cannot read {name}: {error.strerror}.") from error
