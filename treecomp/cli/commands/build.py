"""`treecomp build`: compile models into the cache, into an artifact, or into modules for C."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from treecomp.artifact import atomic, outputs
from treecomp.artifact.container import is_artifact
from treecomp.artifact.metadata import Metadata
from treecomp.artifact.stored_model import StoredModel
from treecomp.building.kernels import build_deferred
from treecomp.building.sources import holds_many_models
from treecomp.cache.disk import Cache
from treecomp.cli import building
from treecomp.cli.options import MetadataJson, Missing
from treecomp.cli.updating import Update
from treecomp.errors import InputError
from treecomp.exporting.module import Module, modules_of
from treecomp.runtime.members import Members
from treecomp.targets import Target

Emit = Literal["llvm", "asm", "object"]

_ARTIFACT_SUFFIX = ".tcm"
_SUFFIXES = {"llvm": ".ll", "asm": ".s", "object": ".o"}
_STANDARD_OUTPUT = Path("-")


def command(
    models: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL",
            help="Model files or MLflow folders, folders of those, or .tcm artifacts. After an artifact, "
            "each replaces the member of the same name, or is added.",
        ),
    ],
    march: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TARGET",
            help="A CPU name, native, or cluster for each CPU type of the Ray cluster. Repeatable. "
            "Default: native, or an artifact's own targets.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            help="The artifact to write; several models make an ensemble. "
            "With --emit: a file, a folder, or - for standard output.",
        ),
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A member to leave out of the ensemble. Repeatable."),
    ] = None,
    emit: Annotated[
        Emit | None, typer.Option(help="Write a self-contained module with C entries per model and target.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also build the code for SHAP values and leaf numbers.")
    ] = False,
    missing: Missing = None,
    metadata: MetadataJson = None,
) -> None:
    """Compile models into the cache, or with -o into one artifact that loads on any machine."""
    if emit and explain:
        raise InputError("The modules of --emit only predict. Leave out --explain, or --emit.")
    if drop and (emit or not out):
        raise InputError("--drop leaves members out of an artifact. Give -o, and no --emit.")
    if metadata is not None and (emit or not out):
        raise InputError("--metadata is kept in an artifact. Give -o, and no --emit.")
    targets = building.parse_march(march)
    if out and not emit:
        _write_artifact(models, targets, missing, building.parse_metadata(metadata), explain, drop or [], out)
        return
    named = building.compile_each(models, targets, missing)
    if emit:
        _write_modules(modules_of(named), emit, out, building.input_files(models))
        return
    stored = [model for _, model in named]
    if explain:
        # One by one, since artifacts may differ in their targets.
        stored = [Members.of([model], Cache.open(True)).with_all_tasks().stored[0] for model in stored]
    build_deferred(stored)
    subject = named[0][0] if len(named) == 1 else f"{len(named):,} models"
    print(f"{subject}: {_summary(stored)}.")


def _write_artifact(
    paths: Sequence[Path],
    targets: tuple[Target, ...] | None,
    missing: float | None,
    metadata: Metadata | None,
    explain: bool,
    drop: Sequence[str],
    out: Path,
) -> None:
    update = Update(paths, drop)
    # An ensemble is read whole, and then replaced atomically, so it can be updated in place.
    outputs.protect_inputs(update.model_files, [out])
    _check_artifact_path(out)
    if len(paths) > 1 or holds_many_models(paths[0]) or update.has_ensemble:
        members = update.build(targets, missing, metadata)
    else:
        members = building.open_up_to_date(paths[0], targets, missing, metadata)
    if explain:
        members = members.with_all_tasks()
    members.save(out)
    description = _summary(members.stored)
    if members.names is not None:
        description = f"an ensemble of {len(members.names):,}, {description}"
    _report_written(out, description, update.report())


def _check_artifact_path(out: Path) -> None:
    if out.is_dir() or out == _STANDARD_OUTPUT:
        raise InputError(f"-o must name the artifact's file, such as model.tcm, not {out}.")
    for emit, suffix in _SUFFIXES.items():
        if out.suffix == suffix:
            raise InputError(f"{out} would be an artifact. Add --emit {emit}, or end the name with .tcm.")
    # `-o models/*.txt` makes the first model the output.
    if out.suffix != _ARTIFACT_SUFFIX and out.is_file() and out.stat().st_size and not is_artifact(out):
        raise InputError(f"{out} exists and is not an artifact. Give -o another name, or delete it.")


def _summary(models: Sequence[StoredModel]) -> str:
    """Say where the models' code came from, and for which targets it is."""
    all_code = [code for model in models for code in model.code]
    origins = {code.origin for code in all_code}
    if origins == {"compiled"}:
        outcome = "compiled"
    elif "compiled" in origins:
        outcome = "partly compiled, partly reused,"
    elif "cache" in origins:
        outcome = "found in the cache"
    else:
        outcome = "already built"
    target_names = sorted({code.target.name for code in all_code})
    return f"{outcome} for {', '.join(target_names)}"


def _write_modules(modules: Sequence[Module], emit: Emit, out: Path | None, inputs: Sequence[Path]) -> None:
    suffix = _SUFFIXES[emit]
    if out is None or _names_a_folder(out):
        folder = out or Path()
        files = [folder / f"{module.name}{suffix}" for module in modules]
        outputs.make_folder(folder)
    elif len(modules) > 1:
        raise InputError(f"There are {len(modules):,} modules to write, so -o must name a folder, not {out}.")
    elif out == _STANDARD_OUTPUT:
        sys.stdout.buffer.write(_render(modules[0], emit))
        return
    else:
        files = [out]
    outputs.protect_inputs(inputs, files)
    for file in files:
        _check_module_path(file, suffix)
    for module, file in zip(modules, files, strict=True):
        atomic.write_file(file, _render(module, emit))
        _report_written(file, f"{module.name}_predict, for {module.target}")


def _names_a_folder(out: Path) -> bool:
    """Return whether the output is a folder, or a new name without a suffix."""
    if out.is_dir():
        return True
    return not out.suffix and out != _STANDARD_OUTPUT and not out.exists()


def _check_module_path(file: Path, suffix: str) -> None:
    if file.suffix == suffix or (file.suffix, suffix) == (".obj", ".o"):  # The name on Windows.
        return
    if file.is_file() or file.suffix in (_ARTIFACT_SUFFIX, *_SUFFIXES.values()):
        raise InputError(f"{file} is a name for another kind of file. End it with {suffix}.")


def _render(module: Module, emit: Emit) -> bytes | bytearray:
    if emit == "object":
        return module.to_object()
    text = module.to_llvm() if emit == "llvm" else module.to_assembly()
    return text.encode()


def _report_written(path: Path, description: str, changes: Sequence[str] = ()) -> None:
    # A pipe or a device may be standard output itself, where the message would spoil the content.
    stream = sys.stdout if path.is_file() else sys.stderr
    print(*changes, f"Wrote {path}: {description}.", sep="\n", file=stream)
