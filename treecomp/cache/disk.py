"""The disk cache: one checksummed file per key. Whatever goes wrong in it costs time, never an answer."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treecomp.artifact.atomic import write_file
from treecomp.artifact.container import Buffer, Container, Header, pack
from treecomp.cache import folder as files
from treecomp.cache.sizes import parse_size
from treecomp.errors import ArtifactError, InputError, TreecompWarning
from treecomp.process.snapshot import source_digest

DEFAULT_MAX_SIZE = 2 * 1024**3

MakeEntry = Callable[[], tuple[Header, Sequence[Buffer]]]

_PRIVATE_FOLDER_MODE = 0o700
_READ_WRITE_BITS = 0o666
_ROOT_USER_ID = 0
_LOCK_POLL_SECONDS = 0.01
_USE_ANOTHER_FOLDER = "Set TREECOMP_CACHE_DIR to a folder of your own, or pass cache=False."

_warned_folders: dict[Path | None, object] = {}


@dataclass(frozen=True, slots=True)
class Cache:
    folder: Path | None  # None stores nothing.
    is_user_chosen: bool = True  # A user who names a folder vouches for all who can write to it.
    max_size: int = DEFAULT_MAX_SIZE
    patience: float = 30.0  # Seconds to wait for another builder, which may have been stopped.

    @classmethod
    def open(cls, setting: bool | str | os.PathLike[str]) -> Cache:
        """Open a cache, creating nothing yet. True is `TREECOMP_CACHE_DIR` or the platform's folder."""
        if setting is False:
            return cls(None)
        if setting is not True and not _is_path(setting):
            raise InputError(f"cache must be True, False or a folder, not {setting!r}.")
        if source_digest() is None:  # No key could tell this release's code from another's.
            problem = "treecomp was not imported from .py files, so nothing is cached."
            _warn_once(None, problem, "Install it with its source and unzipped, or pass cache=False.")
            return cls(None)
        size_text = os.environ.get("TREECOMP_CACHE_SIZE")
        max_size = parse_size(size_text, "TREECOMP_CACHE_SIZE") if size_text else DEFAULT_MAX_SIZE
        chosen_folder = os.environ.get("TREECOMP_CACHE_DIR") if setting is True else setting
        try:
            folder = Path(chosen_folder or _platform_folder()).expanduser().absolute()
            return cls(folder, is_user_chosen=bool(chosen_folder), max_size=max_size)
        except (RuntimeError, OSError) as error:  # No home folder, or no working folder.
            _warn_once(None, f"The cache folder cannot be found ({error}), so nothing is cached.")
            return cls(None)

    def get(self, key: dict[str, Any]) -> Container | None:
        if (folder := self._trusted_folder()) is None:
            return None
        path = folder / (key_digest(key) + files.ENTRY_SUFFIX)
        try:
            entry = files.read_entry(path)
        except (OSError, ArtifactError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # Eviction goes by this time.
        return entry

    def get_or_build(self, key: dict[str, Any], build: MakeEntry) -> tuple[Container, bool]:
        """Return the entry, and whether it was a hit. Of many callers that miss at once, one builds."""
        if entry := self.get(key):
            return entry, True
        digest = key_digest(key)
        mode = self._prepare(self.folder) if self.folder else None
        if not (self.folder and mode):  # There is nowhere to keep it.
            return pack(*build(), label=digest), False
        with self._lock(self.folder / (digest + files.LOCK_SUFFIX), mode):
            if entry := self.get(key):  # Built by whoever held the lock before.
                return entry, True
            entry = pack(*build(), label=digest)
            self._store(self.folder, entry, mode)
        return entry, False

    def renew(self, digests: Iterable[str]) -> list[str]:
        """Count these entries as just used, without reading them. Return those that are not there."""
        folder = self._trusted_folder()
        if folder is None:
            return list(digests)
        absent = []
        for digest in digests:
            try:
                os.utime(f"{folder}/{digest}{files.ENTRY_SUFFIX}")  # A `Path` would take longer to make.
            except (FileNotFoundError, NotADirectoryError):
                absent.append(digest)
            except OSError:
                pass  # It is read-only.
        return absent

    def distrust(self) -> str | None:
        """Say why code must not be loaded from the folder, if there is a reason."""
        if self.folder is None or self.is_user_chosen or sys.platform == "win32":
            return None
        try:
            status = self.folder.stat()
        except OSError:
            return None
        if status.st_uid not in (os.geteuid(), _ROOT_USER_ID):
            return "the folder belongs to another user"
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return "others can write to the folder"
        return None

    def _trusted_folder(self) -> Path | None:
        if reason := self.distrust():
            _warn_once(self.folder, f"The cache {self.folder} is not used, because {reason}.")
            return None
        return self.folder

    def _prepare(self, folder: Path) -> int | None:
        """Make the folder, and return a mode that keeps files as private as it is; None if it is unusable."""
        try:
            folder.mkdir(mode=_PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
            return folder.stat().st_mode & _READ_WRITE_BITS if self._trusted_folder() else None
        except OSError as error:
            _warn_unwritable(folder, error)
            return None

    def _store(self, folder: Path, entry: Container, mode: int) -> None:
        if entry.data.size > files.trimmed_size(self.max_size):
            return  # It would push out everything else, and then itself.
        try:
            # The folder may have been deleted during the build.
            folder.mkdir(mode=_PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
            path = folder / (entry.label + files.ENTRY_SUFFIX)
            # Whatever is there was no use, so inherit nothing from it. Windows keeps a file that is open.
            with contextlib.suppress(PermissionError):
                path.unlink(missing_ok=True)
            # Not durable: what a power cut damages fails its checksum.
            write_file(path, entry.data.data, mode=mode, durable=False)
            files.record_write(folder, entry.data.size, self.max_size, mode)
        except OSError as error:
            _warn_unwritable(folder, error)

    @contextlib.contextmanager
    def _lock(self, path: Path, mode: int) -> Iterator[None]:
        """Hold one key's lock, which only saves work. Nested builds cannot block each other."""
        import filelock

        lock = filelock.FileLock(path, mode=mode, fallback_to_soft=False)
        try:
            lock.acquire(timeout=self.patience, poll_interval=_LOCK_POLL_SECONDS)
        except filelock.Timeout:
            pass  # The holder may have been stopped, so build without the lock.
        except (OSError, NotImplementedError) as error:
            if os.access(path.parent, os.W_OK):
                _warn_once(
                    self.folder,
                    f"The cache {self.folder} cannot be locked ({error}), so processes may repeat work.",
                )
        try:
            yield
        finally:
            # Removing the file can admit a second holder, but by now that one finds the entry.
            with contextlib.suppress(OSError):
                path.unlink()
            with contextlib.suppress(OSError):
                lock.release()


def _is_path(setting: object) -> bool:
    text = os.fspath(setting) if isinstance(setting, os.PathLike) else setting
    return isinstance(text, str) and text != "" and "\0" not in text


def key_digest(key: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _platform_folder() -> str:
    import platformdirs

    return platformdirs.user_cache_dir("treecomp", appauthor=False)


def _warn_unwritable(folder: Path, error: OSError) -> None:
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    _warn_once(folder, f"The cache {folder} cannot be written ({cause.strerror}), so new code is not kept.")


def _warn_once(folder: Path | None, problem: str, remedy: str = _USE_ANOTHER_FOLDER) -> None:
    token = object()
    if _warned_folders.setdefault(folder, token) is token:  # One step, so that racing threads warn once.
        warnings.warn(f"{problem} {remedy}", TreecompWarning, stacklevel=2)
