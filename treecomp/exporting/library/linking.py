"""Link a library's objects with the C compiler at hand, or say how to."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import descriptors, predictors
from treecomp.exporting.library.objects import object_names
from treecomp.targets import ObjectFormat, Target

_COMPILERS = "cc", "gcc", "clang"


class LinkError(Exception):
    """Its text continues the sentence "The library was not linked, as ..."."""


class NoLinkerError(LinkError):
    """Nothing here could link it, which is no fault."""


def link(library: Library, folder: Path) -> None:
    """Make the library in the folder that has its objects."""
    if library.targets[0].triple != Target.host().triple:
        raise NoLinkerError(f"it is for {library.platform}.")
    compiler = _find_compiler()
    command = [*compiler, *_arguments(library)]
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise LinkError(f"{compiler[0]} cannot be run: {error.strerror}.") from error
    if result.returncode or not (folder / library.file_name).exists():
        output = f"{result.stdout}{result.stderr}".rstrip()
        raise LinkError(f"{compiler[0]} ended with status {result.returncode}:\n{output}")


def _find_compiler() -> list[str]:
    """Return its command, with an absolute path, since it is run from another folder."""
    setting = os.environ.get("CC")
    if setting is None:
        candidates = [[compiler] for compiler in _COMPILERS]
    else:
        candidates = [[setting], setting.split() or [""]]  # A path with spaces, or such as "ccache cc".
    for program, *options in candidates:
        if path := shutil.which(program):
            return [str(Path(path).absolute()), *options]
    raise NoLinkerError(
        "there is no C compiler here." if setting is None else f"CC={setting!r} is no program."
    )


def link_command(library: Library) -> str:
    """Return the command to run in the folder of the objects, on the library's own system."""
    compiler = "gcc" if library.object_format is ObjectFormat.COFF else "cc"
    return " ".join([compiler, *_arguments(library)])


def link_script(library: Library) -> tuple[str, str]:
    """Return the name and the text of a script that runs `link_command`."""
    if library.object_format is ObjectFormat.COFF:
        return f"link_{library.name}.bat", f'cd /d "%~dp0"\r\n{link_command(library)}\r\n'
    return f"link_{library.name}.sh", f'#!/bin/sh\nset -e\ncd "$(dirname "$0")"\n{link_command(library)}\n'


def export_lists(library: Library) -> dict[str, str]:
    """Return the module-definition files by name. Windows exports only what such a file lists."""
    if library.object_format is not ObjectFormat.COFF:
        return {}
    entries = descriptors(library.is_ensemble) | predictors(library.is_ensemble)
    return {f"{library.name}.def": "EXPORTS\n" + "".join(f"    {library.name}_{each}\n" for each in entries)}


def _arguments(library: Library) -> list[str]:
    file = library.file_name
    inputs = [*object_names(library), *export_lists(library)]
    match library.object_format:
        case ObjectFormat.ELF:
            return ["-shared", f"-Wl,-soname,{file}", "-o", file, *inputs, "-lm"]
        case ObjectFormat.MACHO:
            return ["-dynamiclib", "-install_name", f"@rpath/{file}", "-o", file, *inputs]
        case ObjectFormat.COFF:
            return ["-shared", "-o", file, *inputs]
