"""`treecomp export`: objects or a shared library, for programs without Python."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from treecomp.cli import building
from treecomp.cli.options import MetadataJson, Missing, ModelPath
from treecomp.errors import InputError
from treecomp.exporting import api


def command(
    model: ModelPath,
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
    missing: Missing = None,
    metadata: MetadataJson = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="Write one shared library, for all the members and targets.")
    ] = False,
    category_column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="With --shared: a category column of the training frame, where LightGBM does not show them. "
            "Repeatable.",
        ),
    ] = None,
) -> None:
    """Write an object file for C, or a shared library with a C header and a Python module."""
    api.check_options(name, shared, category_column or ())
    if metadata is not None and not shared:
        raise InputError("Only a shared library keeps --metadata. Add --shared, or leave it out.")
    targets = building.parse_march(march)
    inputs = building.input_files([model])
    if shared:
        from treecomp.exporting.library.writing import write_libraries  # It loads the IR builder.

        members = building.open_up_to_date(model, targets, missing, building.parse_metadata(metadata))
        name = name or api.default_name(model)
        files = write_libraries(members, out, name, category_column or (), inputs)
        print(f"Wrote {', '.join(map(str, files))}, for {', '.join(map(str, members.targets))}.")
        return
    models = building.compile_each([model], targets, missing)
    if name is not None:
        is_single = len(models) == 1
        models = [(name if is_single else f"{name}_{model_name}", stored) for model_name, stored in models]
    for module, files in api.write_modules(models, out, inputs):
        print(f"Wrote {', '.join(map(str, files))}, for {module.target}.")
