"""Turn a file's bytes into text, a few megabytes at a time."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treecomp.datafiles.source import DataFile, explaining_errors
from treecomp.errors import InputError

CHUNK_BYTES = 1 << 22
LONGEST_RECORD = 1 << 24  # In bytes.

# Bytes that do not decode become a zero character, which no table holds, so that their line can be reported.
codecs.register_error("treecomp.zero", lambda error: ("\0", error.end))


class TextChunk(NamedTuple):
    """Whole lines of text, each of which ends in a plain newline."""

    data: bytes  # In UTF-8, as Arrow takes it.
    line_count: int


def read_chunks(file: DataFile, encoding: str | None) -> Iterator[TextChunk]:
    """Yield the file's text. Without an `encoding`, its first bytes tell UTF-8, UTF-16 and UTF-32 apart."""
    encoding = encoding or json.detect_encoding(file.head).removesuffix("-sig")
    decoder = _decoder(encoding, file)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    rest = b""  # The start of a line that ends in a later chunk.
    is_plain = encoding == "utf-8"
    is_last = False
    while not is_last:
        with explaining_errors(file.name):
            chunk = file.stream.read(CHUNK_BYTES)
            is_last = not file.stream.peek()
        is_plain = is_plain and chunk.isascii() and b"\r" not in chunk and b"\0" not in chunk
        if is_plain:
            encoded = chunk  # It is UTF-8 already.
        else:
            text = newlines.decode(decoder.decode(chunk, is_last), is_last)
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise InputError(
                    f"{file.name}, line {line}: the bytes are not {encoding} text. Unless the file is "
                    "damaged, name its encoding with --encoding, such as cp1252 for a file from Excel."
                )
            # Files joined end to end have a byte-order mark at the start of each part.
            text = text.replace("\n\ufeff", "\n")
            encoded = (text if rest else text.removeprefix("\ufeff")).encode()
        data, rest = _whole_lines(rest, encoded, is_last=is_last)
        is_newline = np.frombuffer(data, np.uint8) == ord("\n")  # Quicker than `count`.
        line_count = int(np.count_nonzero(is_newline))
        line += line_count
        if len(rest) > LONGEST_RECORD:
            raise InputError(f"{file.name}, line {line}: the line has no end. Mend that row.")
        if data:
            yield TextChunk(data, line_count)


def _whole_lines(start: bytes, more: bytes, *, is_last: bool) -> tuple[bytes, bytes]:
    """Join the two, and split them after the last whole line. `start` has no newline."""
    if is_last:
        data = (start + more).rstrip(b"\x1a")  # DOS programs end a file with Ctrl-Z.
        return (data.removesuffix(b"\n") + b"\n" if data else b""), b""
    end = more.rfind(b"\n") + 1
    if not end:
        return b"", start + more
    return start + memoryview(more)[:end], more[end:]  # The view saves a copy.


def _decoder(encoding: str, file: DataFile) -> codecs.IncrementalDecoder:
    try:
        file.head[:4].decode(encoding, "ignore")  # Refuses codecs that are not for text.
        codecs.getincrementaldecoder(encoding)("ignore").decode(file.head[:4])  # UTF-16 wants its mark.
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot use {encoding!r} ({error}). Try utf-8, cp1252 or utf-16-le.") from None
    return codecs.getincrementaldecoder(encoding)("treecomp.zero")
