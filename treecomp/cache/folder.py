"""The files of a cache folder, and keeping them under a size cap.

The folder may be one that its user also keeps other things in, so only names of our own making are
ever removed. Removing is safe at any time: a reader holds a copy, and to others it is a miss.
"""

import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from treecomp.artifact import container
from treecomp.errors import ArtifactError, FileError, MissingFileError

ENTRY_SUFFIX = ".entry"
LOCK_SUFFIX = ".lock"
_TALLY_NAME = "treecomp.tally"
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.entry")
# What a killed writer leaves behind: its lock, and the temporary file of `atomic_write`.
_LEFTOVER_NAME = re.compile(r"[0-9a-f]{64}\.lock|\.[0-9a-f]{48}\.[0-9a-f]{16}\.partial")
_ABANDONED_AFTER_SECONDS = 3600
_PAGE_BYTES = 4096
_HEADROOM_DIVISOR = 10  # Eviction frees a tenth of the cap, which writers fill before the next scan.


class CacheFile(NamedTuple):
    """An entry, or a file that a killed writer left behind."""

    path: Path
    size: int
    last_used: float  # Its time of modification, which each hit renews.


def entries(folder: Path) -> list[CacheFile]:
    """List the folder's entries, the most recently used first."""
    return sorted(_files(folder, _ENTRY_NAME), key=lambda entry: entry.last_used, reverse=True)


def read_entry(path: Path) -> container.Container:
    entry = container.read(path)
    if entry.label != path.stem:
        raise ArtifactError(f"{path} holds the entry of another key.")
    return entry


def damaged(folder: Path) -> list[CacheFile]:
    """Return the entries that can never be a hit."""
    damaged_entries = []
    for entry in entries(folder):
        try:
            read_entry(entry.path)
        except MissingFileError:
            continue
        except (ArtifactError, FileError):
            damaged_entries.append(entry)
    return damaged_entries


def remove(files: Iterable[CacheFile]) -> list[CacheFile]:
    """Delete the files that can be deleted, and return those."""
    removed = []
    for file in files:
        with contextlib.suppress(OSError):
            file.path.unlink(missing_ok=True)
            removed.append(file)
    return removed


def surplus(folder: Path, size: int) -> list[CacheFile]:
    """Return the least recently used entries beyond `size` bytes, and what killed writers left behind."""
    oldest_first = entries(folder)[::-1]
    free_bytes = size
    while oldest_first and free_bytes > 0 and oldest_first[-1].size <= free_bytes:
        kept_entry = oldest_first.pop()
        free_bytes -= kept_entry.size
    cutoff_time = time.time() - _ABANDONED_AFTER_SECONDS
    abandoned = [file for file in _files(folder, _LEFTOVER_NAME) if file.last_used < cutoff_time]
    return oldest_first + abandoned


def trimmed_size(max_size: int) -> int:
    """Return the most bytes that eviction leaves in a cache with this cap."""
    return max_size - max_size // _HEADROOM_DIVISOR


def record_write(folder: Path, written_bytes: int, max_size: int, mode: int) -> None:
    """Count a write, and evict once enough has been written since the last time.

    The tally is a file with one byte per page written. Appending needs no lock, and adds up over any
    number of short-lived processes.
    """
    tally = folder / _TALLY_NAME
    headroom = max_size - trimmed_size(max_size)
    with (
        contextlib.suppress(OSError),
        open(tally, "ab", opener=functools.partial(os.open, mode=mode)) as file,
    ):
        written_pages = math.ceil(written_bytes / _PAGE_BYTES)
        file.write(bytes(written_pages))
        file.flush()
        if file.tell() * _PAGE_BYTES <= headroom:
            return
    with contextlib.suppress(OSError):
        tally.unlink()
    remove(surplus(folder, trimmed_size(max_size)))


def _files(folder: Path, names: re.Pattern[str]) -> Iterator[CacheFile]:
    try:
        paths = [path for path in folder.iterdir() if names.fullmatch(path.name)]
    except FileNotFoundError:
        return
    except OSError as error:
        raise FileError(f"Cannot read the cache {folder}: {error.strerror}.") from error
    for path in paths:
        with contextlib.suppress(OSError):  # Removed meanwhile.
            status = path.stat()
            yield CacheFile(path, status.st_size, status.st_mtime)
