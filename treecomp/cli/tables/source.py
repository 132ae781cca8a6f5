"""Open a data file or standard input, and tell its format by content."""

from __future__ import annotations

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from treecomp.errors import FileError, InputError, MissingFileError

Format = Literal["text", "parquet", "npy"]

_GZIP = b"\x1f\x8b"
_FORMATS: dict[bytes, Format] = {b"PAR1\x15": "parquet", b"\x93NUMPY": "npy"}
_FOREIGN = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"ARROW1": "an Arrow IPC file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
}
_HEAD_BYTES = 8


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # For messages.
    format: Format
    head: bytes  # Already taken from `stream`.
    stream: IO[bytes]  # Can seek, unless it holds text.
    file: IO[bytes]  # `stream` before decompression.

    def progress(self) -> float | None:
        """The share that has been read, if the file has a size."""
        size = os.fstat(self.file.fileno()).st_size if self.file.seekable() else 0
        return self.file.tell() / size if size else None

    def read(self, size: int) -> bytes:
        with _reading(self.name):
            return self.stream.read(size)


@contextmanager
def open_source(path: str | os.PathLike[str]) -> Iterator[Source]:
    is_standard_input = os.fspath(path) == "-"
    name = "standard input" if is_standard_input else os.fspath(path)
    with ExitStack() as stack:
        with _reading(name):
            file = sys.stdin.buffer if is_standard_input else stack.enter_context(Path(path).open("rb"))
            stream: IO[bytes] = file
            if isinstance(file, io.BufferedReader) and file.peek(2).startswith(_GZIP):
                stream = stack.enter_context(io.BufferedReader(gzip.GzipFile(fileobj=file)))
            head = stream.read(_HEAD_BYTES)
            format_ = _format_of(name, head)
            if format_ != "text" and (stream is not file or not file.seekable()):
                spool = stack.enter_context(tempfile.TemporaryFile())  # These formats are not read in order.
                spool.write(head)
                shutil.copyfileobj(stream, spool)
                spool.flush()
                stream = spool
        yield Source(name, format_, head, stream, file)


def _format_of(name: str, head: bytes) -> Format:
    for magic, description in _FOREIGN.items():
        if head.startswith(magic):
            raise InputError(f"{name} is {description}. Save the data as CSV, TSV, Parquet or npy.")
    return next((format_ for magic, format_ in _FORMATS.items() if head.startswith(magic)), "text")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise MissingFileError(f"{name} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise FileError(f"{name} is a folder. Give one data file.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is a cut or damaged gzip file ({error}). Get it again.") from error
    except OSError as error:
        raise FileError(f"Cannot read {name}: {error.strerror or error}.") from error
