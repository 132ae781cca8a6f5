"""Link a library's objects with the C compiler at hand, or say how to."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import descriptors, predictors
from treecomp.exporting.library.objects import object_names
from treecomp.targets import ObjectFormat, Target

_COMPILERS = "cc", "gcc", "clang"


def find_compiler(library: Library) -> list[str] | str:
    """Return the command of one that can link the library, or else the reason why there is none."""
    if library.targets[0].triple != Target.host().triple:
        return f"it is for {library.platform}"
    if "CC" not in os.environ:
        found = [compiler for compiler in _COMPILERS if shutil.which(compiler)]
        return found[:1] or "there is no C compiler here"
    setting = os.environ["CC"]
    command = [setting] if shutil.which(setting) else setting.split()  # Such as "ccache cc".
    return command if command and shutil.which(command[0]) else f"CC={shlex.quote(setting)} names no program"


def link(library: Library, compiler: list[str], folder: Path) -> str | None:
    """Make the library in the folder that has its objects. Return what went wrong, if anything."""
    program = Path(shutil.which(compiler[0]) or "").absolute()  # It is run from another folder.
    command = [str(program), *compiler[1:], *_arguments(library)]
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return f"{compiler[0]} cannot be run: {error.strerror}"
    if result.returncode or not (folder / library.file_name).exists():
        return (
            f"{compiler[0]} ended with status {result.returncode}:\n{result.stdout}{result.stderr}".rstrip()
        )
    return None


def link_command(library: Library) -> str:
    """To run in the folder of the objects, on the library's own system."""
    compiler = "gcc" if library.object_format is ObjectFormat.COFF else "cc"
    return " ".join([compiler, *_arguments(library)])


def link_script(library: Library) -> tuple[str, str]:
    """The name and the text of a script that runs that command."""
    if library.object_format is ObjectFormat.COFF:
        return f"link_{library.name}.bat", f'cd /d "%~dp0"\r\n{link_command(library)}\r\n'
    return f"link_{library.name}.sh", f'#!/bin/sh\nset -e\ncd "$(dirname "$0")"\n{link_command(library)}\n'


def export_lists(library: Library) -> dict[str, str]:
    """By file name. Windows exports only what a module-definition file lists."""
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
