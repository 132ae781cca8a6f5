"""Link a library's objects with the C compiler at hand, or say how to."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from string import Template

from treecomp.errors import FileError
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import descriptors, predictors
from treecomp.exporting.library.objects import object_names
from treecomp.targets import Architecture, ObjectFormat, Target

_COMPILERS = "cc", "gcc", "clang"
# A linker takes the newest version of each symbol, and for these that is glibc 2.27's or 2.29's. The first
# versions differ only in how they report errors. All else that our code calls is in 2.17.
_LATELY_VERSIONED = {"exp": "double", "exp2": "double", "expf": "float", "exp2f": "float"}
_FIRST_GLIBC = {Architecture.X86_64: "2.2.5", Architecture.AARCH64: "2.17"}
_WRAPPER = Template("""
__asm__(".symver first_$name, $name@GLIBC_$version");
$type first_$name($type) __asm__("first_$name");
__attribute__((visibility("hidden"))) $type own_$name($type) __asm__("$name");
$type own_$name($type x) { return first_$name(x); }
""")


def link(library: Library, folder: Path, destination: Path) -> str | None:
    """Make the library in the folder that has its objects. Errors name `destination`, where it is to go.

    If nothing here could link it, which is no fault, return the end of "The library was not linked, as ...".
    """
    if library.targets[0].triple != Target.host().triple:
        return f"it is for {library.platform}."
    setting = os.environ.get("CC")
    compiler = _find_compiler(setting)
    if compiler is None:
        return "there is no C compiler here." if setting is None else f"CC={setting!r} is no program."
    command = [*compiler, *_arguments(library)]
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        cause = f"cannot be run: {error.strerror}."
    else:
        if not result.returncode and (folder / library.file_name).exists():
            return None
        cause = f"ended with status {result.returncode}:\n{result.stdout}{result.stderr}".rstrip()
    raise FileError(
        f"{destination} was not linked, as {compiler[0]} {cause}\nNo file in {destination.parent} was "
        "changed. Name another C compiler in CC, or set CC to nothing to get the objects."
    )


def _find_compiler(setting: str | None) -> list[str] | None:
    """Return its command, with an absolute path, since it is run from another folder. `setting` is CC."""
    if setting is None:
        candidates = [[compiler] for compiler in _COMPILERS]
    else:
        candidates = [[setting], setting.split() or [""]]  # A path with spaces, or such as "ccache cc".
    for program, *options in candidates:
        if path := shutil.which(program):
            return [str(Path(path).absolute()), *options]
    return None


def link_command(library: Library) -> str:
    """Return the command to run in the folder of the objects, on the library's own system."""
    compiler = "gcc" if library.object_format is ObjectFormat.COFF else "cc"
    return " ".join([compiler, *_arguments(library)])


def link_script(library: Library) -> tuple[str, str]:
    """Return the name and the text of a script that runs `link_command`."""
    if library.object_format is ObjectFormat.COFF:
        return f"link_{library.name}.bat", f'cd /d "%~dp0"\r\n{link_command(library)}\r\n'
    return f"link_{library.name}.sh", f'#!/bin/sh\nset -e\ncd "$(dirname "$0")"\n{link_command(library)}\n'


def text_inputs(library: Library) -> dict[str, str]:
    """Return what the linker takes besides the objects, by the file's name."""
    match library.object_format:
        case ObjectFormat.ELF:
            return {f"lib{library.name}_libm.c": _old_libm_source(library.targets[0].architecture)}
        case ObjectFormat.MACHO:
            return {}
        case ObjectFormat.COFF:  # Windows exports only what a module-definition file lists.
            entries = [*descriptors(library.is_ensemble), *predictors(library.is_ensemble)]
            lines = "".join(f"    {library.name}_{each}\n" for each in entries)
            return {f"{library.name}.def": f"EXPORTS\n{lines}"}


def _old_libm_source(architecture: Architecture) -> str:
    """Return C that stands between our code and those functions, and asks glibc for their first versions."""
    wrappers = (
        _WRAPPER.substitute(name=name, type=type, version=_FIRST_GLIBC[architecture])
        for name, type in _LATELY_VERSIONED.items()
    )
    return f"#include <limits.h>\n#ifdef __GLIBC__{''.join(wrappers)}#endif\n"


def _arguments(library: Library) -> list[str]:
    file = library.file_name
    inputs = [*object_names(library), *text_inputs(library)]
    match library.object_format:
        case ObjectFormat.ELF:
            return ["-shared", "-fPIC", "-O2", f"-Wl,-soname,{file}", "-o", file, *inputs, "-lm"]
        case ObjectFormat.MACHO:
            return ["-dynamiclib", "-install_name", f"@rpath/{file}", "-o", file, *inputs]
        case ObjectFormat.COFF:
            return ["-shared", "-o", file, *inputs]
