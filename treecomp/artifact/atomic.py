"""Write a file so that readers see all of it or none of it."""

import contextlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from treecomp.errors import FileError, TreecompError

# A temporary file is called ".NAME.RANDOM.partial". `cache/folder.py` knows leftovers by this form.
_MOST_NAME_CHARACTERS = 48  # Keeps the whole within the file system's limit.
_RANDOM_BYTES = 8
_PATIENCE_SECONDS = 2.0  # With a program that has the file open.
_POLL_SECONDS = 0.02


def write_file(path: str | os.PathLike[str], *pieces: Any, mode: int = 0o666, durable: bool = True) -> None:
    """Write these buffers one after another, through `atomic_write`."""
    with atomic_write(path, mode=mode, durable=durable) as file:
        file.writelines(pieces)


@contextlib.contextmanager
def atomic_write(
    path: str | os.PathLike[str], *, mode: int = 0o666, durable: bool = True
) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `path` when the block ends, and is removed if the block fails.

    A new file gets `mode`, less the umask; a replaced one keeps its own. `durable` waits for the disk.
    """
    try:
        existing_mode = Path(path).stat().st_mode if Path(path).exists() else None
        if existing_mode is not None and stat.S_ISDIR(existing_mode):
            raise FileError(f"Cannot write {path}: it is a directory. Name a file.")
        if existing_mode is not None and not stat.S_ISREG(existing_mode):
            with Path(path).open("wb") as stream:  # A pipe or a device must not be replaced.
                yield stream
            return
        destination = Path(os.path.realpath(path))
        temporary = _temporary_path(destination)
        try:
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if existing_mode is not None:
                    with contextlib.suppress(OSError):  # Not every file system has modes.
                        temporary.chmod(stat.S_IMODE(existing_mode))
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            _replace(temporary, destination)
        except BaseException:
            with contextlib.suppress(OSError):
                temporary.unlink()
            raise
    except (TreecompError, BrokenPipeError):
        raise
    except FileNotFoundError as error:
        raise FileError(f"Cannot write {path}: its folder does not exist.") from error
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error


def _replace(temporary: Path, destination: Path) -> None:
    """Rename the file. Windows refuses while either is open, but a reader or a virus scanner soon lets go."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            temporary.replace(destination)
            return
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            if time.monotonic() > deadline:
                cause = "it is read-only, or open in a program. Close it there, or choose another name"
                raise PermissionError(error.errno, cause) from error
        time.sleep(_POLL_SECONDS)


def _temporary_path(destination: Path) -> Path:
    """Return a new name in the same folder, since a rename is atomic only within one file system."""
    name = destination.name[:_MOST_NAME_CHARACTERS]
    return destination.with_name(f".{name}.{os.urandom(_RANDOM_BYTES).hex()}.partial")
