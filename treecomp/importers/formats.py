"""Undo what storage does to a model file: gzip, and the encodings that editors and shells give to text."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib

from treecomp.errors import UnsupportedModelError, damaged
from treecomp.importers.families import family_table
from treecomp.importers.family import FileFormat

MAX_BYTES = 4 << 30
HEAD_SIZE = 4096  # How much of its start decides what a file is.

# A gzip file may unpack to the allowance plus this many times its size. Real models shrink 3 to 30 times.
GZIP_RATIO = 100
GZIP_ALLOWANCE = 64 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_CHUNK = 1 << 20


def format_of_file(data: bytes) -> FileFormat | None:
    """Return the family's format whose signature the data starts with, or None."""
    head = data[:HEAD_SIZE]
    for family in family_table().values():
        for file_format in family.file_formats:
            if re.match(file_format.signature, head):
                return file_format
    return None


def unpack(data: bytes) -> bytes:
    """Return the bytes as the trainer wrote them."""
    # A binary format may start with a number, whose bytes can be those of gzip's magic or of a BOM.
    if data.startswith(_GZIP_MAGIC) and format_of_file(data) is None:
        data = _gunzip(data)
    if format_of_file(data) is not None:
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            return data.decode("utf-16").encode()
        except UnicodeError:
            raise damaged("its UTF-16 text is cut or garbled") from None
    return data.removeprefix(codecs.BOM_UTF8)


def _gunzip(data: bytes) -> bytes:
    limit = min(MAX_BYTES, GZIP_ALLOWANCE + GZIP_RATIO * len(data))
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while unpacked.tell() <= limit and (chunk := file.read(_GZIP_CHUNK)):
                unpacked.write(chunk)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(f"its gzip stream is cut or garbled ({error})") from None
    if unpacked.tell() > limit:
        raise UnsupportedModelError(
            f"It unpacks to more than {limit >> 20:,} MiB, the limit for a gzip file of its size. "
            "If it is a model, unpack it first."
        )
    return unpacked.getvalue()
