"""Read and write containers through files that the caller has opened, as object stores give them.

Only `read` or `write` is used, so a file need not be seekable. It is left open.
"""

from __future__ import annotations

import io
from typing import Any, Protocol

from treecomp.artifact.container import Container, unpack
from treecomp.errors import FileError

_CHUNK_BYTES = 1 << 24  # So that writing never makes a second copy of a large artifact.


class Readable(Protocol):
    def read(self) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def name_of(file: object) -> str:
    """Return what errors call the file."""
    name = getattr(file, "name", None)
    # A file that was opened from a descriptor has a number for its name.
    return name if name and isinstance(name, str) else f"The {type(file).__name__}"


def read(file: Readable) -> Container:
    """Read from the file's position to its end."""
    name = name_of(file)
    if isinstance(file, io.TextIOBase):
        raise _text_mode(name, "rb")
    try:
        content: Any = file.read()
    except UnicodeError:
        raise _text_mode(name, "rb") from None
    except (OSError, ValueError, EOFError) as error:
        raise FileError(f"{name} cannot be read ({_cause(error)}). Open it again as 'rb'.") from error
    if isinstance(content, str):
        raise _text_mode(name, "rb")
    if not content:
        raise FileError(f"{name} has no bytes left to read. If it was just written, call seek(0) first.")
    # Native code trusts its tables, so anything but `bytes` is copied: its owner could change it.
    return unpack(bytes(content), name=name)


def write(file: Writable, container: Container) -> None:
    """Write at the file's position."""
    name = name_of(file)
    if isinstance(file, io.TextIOBase):
        raise _text_mode(name, "wb")
    position = 0
    while position < container.data.size:
        chunk = container.data[position : position + _CHUNK_BYTES].tobytes()
        try:
            count = file.write(chunk)
        except TypeError as error:  # Not every text file is a TextIOBase.
            raise _text_mode(name, "wb") from error
        except (OSError, ValueError) as error:
            raise FileError(f"{name} cannot be written ({_cause(error)}). Open it again as 'wb'.") from error
        if isinstance(file, io.RawIOBase):  # An unbuffered file may take only a part.
            if not isinstance(count, int) or count == 0:
                raise FileError(f"{name} takes no more bytes. Give a file that blocks until it can.")
            position += count
        else:
            position += len(chunk)


def _text_mode(name: str, mode: str) -> FileError:
    return FileError(f"{name} is open in text mode, and an artifact is binary. Open it as {mode!r}.")


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).rstrip('.')}"
