"""The Python module that goes with a library. Its text is module_template.py, with the library's name."""

from __future__ import annotations

import keyword
import sys
import zlib
from importlib import resources
from pathlib import Path
from string import Template

from treecomp.exporting.library.contents import Library
from treecomp.forest.conventions import CONVENTIONS

_ENSEMBLE_PART = "\n\n# For an ensemble.\n"  # The rest of the template.
_TAKEN_NAMES = {*keyword.kwlist, *sys.stdlib_module_names, *CONVENTIONS, "numpy", "pandas", "treecomp"}


def text_of(library: Library) -> bytes:
    template = resources.files(__package__).joinpath("module_template.py").read_text(encoding="utf-8")
    if not library.is_ensemble:
        template = template[: template.index(_ENSEMBLE_PART)]
    body = Template(template).substitute(prefix=f"{library.name}_", file_name=library.file_name).encode()
    return _first_line(body) + b"\n" + body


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
