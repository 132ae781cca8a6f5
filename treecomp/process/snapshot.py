"""The package's source as it was when this process imported it.

Most modules are imported at first use, which may be days after `import treecomp`. If an upgrade has replaced
the files by then, the process would run half of each release: one's tables on the other's kernels. So the
source is read once, later imports are served from that copy, and the cache's keys hold its digest.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from treecomp.process.dependencies import explaining_pyarrow

_PACKAGE = Path(__file__).parent.parent


class _SourceFile(NamedTuple):
    path: str
    content: bytes
    modified: float


class _SnapshotLoader(SourceFileLoader):
    """Python's own loader, shown the file as it was. Bytecode on disk is still used if it matches that."""

    def get_data(self, path: str) -> bytes:
        return _files[self.name].content if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> Mapping[str, Any]:
        file = _files[self.name]
        return {"mtime": file.modified, "size": len(file.content)}

    def exec_module(self, module: ModuleType) -> None:
        with explaining_pyarrow():
            super().exec_module(module)


class _SnapshotFinder:
    def find_spec(
        self, module: str, _search_path: object = None, _target: object = None
    ) -> ModuleSpec | None:
        if module not in _files:
            return None
        path = _files[module].path
        return spec_from_file_location(module, path, loader=_SnapshotLoader(module, path))


def pin_imports() -> None:
    """Serve every later import of the package from the snapshot."""
    sys.meta_path.insert(0, _SnapshotFinder())


@functools.cache
def source_digest() -> str | None:
    """Return a hash of every module, or None if the source is not in plain files, as in a zip archive."""
    import hashlib

    if __name__ not in _files:
        return None
    digest = hashlib.sha256()
    for module, file in sorted(_files.items()):
        digest.update(f"{module} {len(file.content)}\n".encode())
        digest.update(file.content)
    return digest.hexdigest()


def _read_modules() -> dict[str, _SourceFile]:
    files = {}
    for folder, _, names in os.walk(_PACKAGE, followlinks=True):
        package = ".".join(Path(folder).relative_to(_PACKAGE.parent).parts)
        for name in names:
            stem = name.removesuffix(".py")
            if stem != name and stem.isidentifier():  # Not an editor's lock file, such as ".#model.py".
                path = Path(folder, name)
                module = package if stem == "__init__" else f"{package}.{stem}"
                files[module] = _SourceFile(str(path), path.read_bytes(), path.stat().st_mtime)
    return files


_files = _read_modules()
