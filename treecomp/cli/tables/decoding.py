"""A file's bytes as text with plain newlines."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator

from treecomp.cli.tables.options import warn
from treecomp.cli.tables.source import Source
from treecomp.errors import InputError

CHUNK_BYTES = 1 << 22

_MARKS = {  # UTF-32's mark begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(source: Source, encoding: str | None) -> Iterator[str]:
    """The text in chunks of a few megabytes."""
    encoding = encoding or _evident_encoding(source.head)
    may_be_windows = encoding is None
    decoder = _decoder(encoding or "utf-8")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    chunk = source.head + source.read(CHUNK_BYTES)
    while True:
        try:
            text = newlines.decode(decoder.decode(chunk, not chunk), not chunk)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding or "utf-8", "replace")
            where = f"{source.name}, line {line + before.count(chr(10))}"
            if not (may_be_windows and before.isascii() and b"\0" not in chunk):
                raise InputError(
                    f"{where}: the bytes are not {encoding or 'UTF-8'} text. If this is a table, "
                    "name its encoding with --encoding."
                ) from None
            warn(f"{where} is not UTF-8, so the file is read as Windows-1252. --encoding names another.")
            encoding, may_be_windows, chunk = "cp1252", False, bytes(error.object)
            decoder = _decoder(encoding)
            continue
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"{source.name}, line {line}: a zero byte. The file is damaged, or is not text.")
        may_be_windows = may_be_windows and text.isascii()
        line += text.count("\n")
        yield text.rstrip("\x1a")  # DOS programs end a file so.
        if not chunk:
            return
        chunk = source.read(CHUNK_BYTES)


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if len(head) >= 4 and any(head):
        if not any(head[1:4:2]):
            return "utf-16-le"
        if not any(head[0:4:2]):
            return "utf-16-be"
    return None


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)  # Refuses codecs that are not for text, too.
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding. Try utf-8, utf-16 or cp1252.") from None
    return codecs.getincrementaldecoder(encoding)()
