"""The Python module that goes with a library. Its text is a template, with the library's name."""

from __future__ import annotations

import importlib.util
import keyword
import sys
import zlib
from pathlib import Path
from string import Template
from typing import Any

from treecomp.exporting.library.contents import Library
from treecomp.forest.conventions import CONVENTIONS

# It cannot be imported, so its folder has no __init__.py, by which tools would find it.
_TEMPLATE = "treecomp.exporting.library.templates.scoring_module"
_ENSEMBLE_PART = "\n\n# For an ensemble.\n"  # The rest of the template.
_TAKEN_NAMES = {*keyword.kwlist, *sys.stdlib_module_names, *CONVENTIONS, "numpy", "pandas", "treecomp"}


def text_of(library: Library) -> bytes:
    template = _template()
    if not library.is_ensemble:
        template = template[: template.index(_ENSEMBLE_PART)]
    body = Template(template).substitute(prefix=f"{library.name}_", file_name=library.file_name).encode()
    return _first_line(body) + b"\n" + body


def _template() -> str:
    """Read it as an import would, so that it is this release's even after an upgrade."""
    specification: Any = importlib.util.find_spec(_TEMPLATE)
    return str(specification.loader.get_source(_TEMPLATE))


def obstacle(file: Path) -> str | None:
    """Return why the module must not be written there, as the end of "It was not written, as ..."."""
    if file.stem in _TAKEN_NAMES:
        return f"Python has another use for the name {file.stem}. Export under another name."
    if file.is_symlink() or (file.exists() and not _is_as_written(file)):
        return "treecomp did not write the file that is there. Move that away, or export under another name."
    return None


def _first_line(body: bytes) -> bytes:
    return (
        b"# Written by treecomp (%08x). An export replaces this file, unless it has been changed."
        % zlib.crc32(body)
    )


def _is_as_written(file: Path) -> bool:
    try:
        content = file.read_bytes().replace(b"\r\n", b"\n")  # As git may have made them.
    except OSError:
        return False
    first_line, _, body = content.partition(b"\n")
    return first_line == _first_line(body)
