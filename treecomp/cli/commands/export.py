"""`treecomp export`: an object file, a header and an example, for programs without Python."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from treecomp.errors import InputError

if TYPE_CHECKING:
    from treecomp.exporting.module import Module

_C_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class _ExportFiles(NamedTuple):
    object_file: Path
    header: Path
    example: Path

    @classmethod
    def in_folder(cls, folder: Path, module: Module) -> _ExportFiles:
        name = module.name
        return cls(folder / module.object_file_name, folder / f"{name}.h", folder / f"{name}_example.c")


def command(
    model: Annotated[Path, typer.Argument(help="A model file, a folder of them, or a .tcm artifact.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write to.")],
    march: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TARGET",
            help="The CPU to build for. Repeatable. Default: native, or an artifact's own targets.",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="What the files and C functions start with. Default: the file's stem.")
    ] = None,
    missing: Annotated[
        float | None,
        typer.Option(metavar="NUMBER", help="For XGBoost: a number that marks a missing value, besides NaN."),
    ] = None,
) -> None:
    """Write an object file, a C header and an example. They link with `cc ... -lm` and need no Python."""
    from treecomp.cli import building, outputs
    from treecomp.compiler.llvm import backend
    from treecomp.exporting import c_sources
    from treecomp.exporting.module import modules_of

    if name is not None and not _C_NAME.fullmatch(name):
        raise InputError(f"--name {name!r} is no name in C. Use letters, digits and _, with a letter first.")
    models = building.compile_each([model], building.parse_march(march), missing=missing)
    if name is not None:
        is_single = len(models) == 1
        models = [(name if is_single else f"{name}_{model_name}", stored) for model_name, stored in models]
    modules = modules_of(models)
    module_files = [_ExportFiles.in_folder(out, module) for module in modules]
    outputs.protect_inputs(building.input_files([model]), [file for files in module_files for file in files])
    outputs.make_folder(out)
    for module, files in zip(modules, module_files, strict=True):
        contents = {
            files.object_file: backend.to_object(module.to_llvm(), module.target),
            files.header: c_sources.header(module).encode(),
            files.example: c_sources.example(module).encode(),
        }
        for file, content in contents.items():
            outputs.write_file(file, content)
        print(f"Wrote {', '.join(map(str, files))}, for {module.target}.")
