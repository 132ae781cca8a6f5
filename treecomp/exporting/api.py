"""`treecomp.export`: models for programs without Python."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from treecomp.artifact import atomic, outputs
from treecomp.artifact.stored_model import StoredModel
from treecomp.building.sources import files_by_name
from treecomp.ensemble import Ensemble
from treecomp.errors import InputError
from treecomp.exporting.module import Module, c_name, modules_of, named_models
from treecomp.loading import open_path
from treecomp.model import Model
from treecomp.portable import check_compiled, members_of
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.stack import on_large_stack
from treecomp.targets import Targets, parse_targets

_C_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


@on_large_stack
@in_default_float_mode
def export(
    model: Model | Ensemble | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    name: str | None = None,
    target: Targets | None = None,
    shared: bool = False,
    category_columns: Sequence[str] = (),
) -> list[Path]:
    """Write objects for C or a shared library to the folder `out`, and return the files.

    `model` is compiled, or is the path of a model file, an artifact or a folder. `name` is by default the
    path's stem, or "model"; `target` is by default the model's, or "native". `shared` makes one shared
    library, and a Python module for it that needs no package. `category_columns` names those of the training
    frame, where LightGBM does not show them.
    """
    check_options(name, shared, category_columns)
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"export writes to a folder, and was given a {type(out).__name__}. Give its path.")
    targets = None if target is None else parse_targets(target)
    inputs = []
    if isinstance(model, str | os.PathLike):
        inputs = list(files_by_name([Path(model)]).values())
        name = name or default_name(Path(model))
        model = open_path(Path(model), targets)
    check_compiled(model, "export takes a Model, an Ensemble or a path")
    name = name or "model"
    members = members_of(model)
    members = members.retargeted(targets or parse_targets(members.targets or "native"), ["scores"])
    if shared:
        from treecomp.exporting.library.writing import write_libraries  # It loads the IR builder.

        return write_libraries(members, Path(out), name, category_columns, inputs)
    written = write_modules(named_models(name, members), Path(out), inputs)
    return [file for _, files in written for file in files]


def check_options(name: str | None, shared: bool, category_columns: Sequence[str]) -> None:
    if name is not None and not (isinstance(name, str) and _C_NAME.fullmatch(name)):
        raise InputError(
            f"The name {name!r} is no name in C. Use letters, digits and _, with a letter first."
        )
    if isinstance(category_columns, str):
        raise InputError(f"category_columns is a list of names. Give [{category_columns!r}].")
    if len(category_columns) and not shared:
        raise InputError("Only a shared library takes the category columns. Ask for one, or leave them out.")


def default_name(path: Path) -> str:
    return c_name(path.resolve().name if path.is_dir() else path.stem)


def write_modules(
    models: Sequence[tuple[str, StoredModel]], folder: Path, inputs: Sequence[Path]
) -> list[tuple[Module, list[Path]]]:
    """Write an object, a header and an example for each model and target."""
    from treecomp.exporting import c_sources  # It loads the IR builder.

    written = [
        (module, [folder / module.object_file_name, *c_sources.source_files(folder, module.name)])
        for module in modules_of(models)
    ]
    outputs.protect_inputs(inputs, [file for _, files in written for file in files])
    for module, _ in written:
        c_sources.protect_foreign_sources(folder, module.name)
    outputs.make_folder(folder)
    for module, (object_file, header, example) in written:
        atomic.write_file(object_file, module.to_object())
        atomic.write_file(header, c_sources.header(module).encode())
        atomic.write_file(example, c_sources.example(module).encode())
    return written
