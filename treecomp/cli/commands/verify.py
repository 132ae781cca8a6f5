"""`treecomp verify`: compare compiled models with the installed trainers."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from treecomp.artifact.container import is_artifact
from treecomp.building.sources import Name, files_by_name, holds_many_models
from treecomp.cli.options import ModelPath
from treecomp.cli.probes import probe_batches
from treecomp.cli.trainers import Trainer, file_batches, print_assistance
from treecomp.errors import InputError, ModelError
from treecomp.forest import Forest
from treecomp.importers import import_forest, read_source
from treecomp.importers.missing import with_missing
from treecomp.loading import open_path
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.process.libraries import is_sparse
from treecomp.runtime.checking import differing_rows

_SMALL_BATCHES = (1, 7, 100)  # These sizes take other code than a large batch does.
_MOST_ROW_CHARACTERS = 2000


@dataclass(frozen=True)
class _Subject:
    """A compiled model, and the file that its trainer is to load."""

    name: str
    model: Model
    source: Path


def command(
    model: ModelPath,
    data: Annotated[
        str | None,
        typer.Argument(
            help="A data file, folder or quoted glob. Default: rows made to sit on every threshold."
        ),
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option(help="What the trainer loads: the file or folder that an artifact was built from."),
    ] = None,
    march: Annotated[str | None, typer.Option(help="Check the code for this target.")] = None,
) -> None:
    """Compare with the installed LightGBM, XGBoost or CatBoost. Exit with 1 if any answer differs."""
    subjects = _subjects(model, source, march)
    if data == "-" and len(subjects) > 1:
        raise InputError("Each model reads the data anew, so it must be a file, not standard input.")
    agreements = [_verify(subject, data) for subject in subjects]
    if len(subjects) > 1:
        print(f"{sum(agreements)} of {len(subjects)} models agree with their trainer.")
    if not all(agreements):
        raise typer.Exit(1)


def _subjects(path: Path, source: Path | None, target: str | None) -> list[_Subject]:
    if source is None and is_artifact(path):
        raise InputError(
            f"{path} is compiled, and a trainer cannot load it. "
            "Name the model file or folder that it was built from with --source."
        )
    source = source or path
    members: dict[Name, Any]
    if holds_many_models(path):  # One by one, since they need not fit into an ensemble.
        members = {name: open_path(file, target) for name, file in files_by_name([path]).items()}
    elif isinstance(opened := open_path(path, target), Model):
        return [_Subject(str(path), opened, source)]
    else:
        members = {name: opened.member(name) for name in opened.names}
    if not holds_many_models(source):
        raise InputError(f"{path} holds several models, so --source must be the folder of their files.")
    files = files_by_name([source])
    if absent_names := [name for name in members if str(name) not in files]:
        raise InputError(
            f"{source} has no file for the member {absent_names[0]!r} of {path}. Check --source."
        )
    return [_Subject(str(name), member, files[str(name)]) for name, member in members.items()]


def _verify(subject: _Subject, data: str | None) -> bool:
    (schema,) = members_of(subject.model).schemas
    if schema.steps:
        raise ModelError(
            f"{subject.name} is a compiled Pipeline, which has no file that its trainer could load. "
            "Compare it with the Pipeline's own predict, in Python."
        )
    source = with_missing(read_source(subject.source), schema.missing_value)
    forest = import_forest(source)
    if schema.library != forest.schema.library or schema.feature_count != forest.schema.feature_count:
        raise ModelError(
            f"{subject.name} was not built from {subject.source}: the library or the features differ."
        )
    trainer = Trainer(source, forest)
    batches = file_batches(data, forest) if data else ((rows, rows) for rows in probe_batches(forest))
    row_count = 0
    for rows, codes in batches:
        if difference := _first_difference(subject.model, trainer, forest, rows, codes, first_row=row_count):
            print(f"{subject.name}: DIFFERS from {trainer.name}. {difference}{trainer.caveat}")
            return False
        row_count += codes.shape[0]
    if not row_count:
        raise InputError(f"{data} has no rows to compare. Give other data, or none to have rows made.")
    target = subject.model.target
    print(f"{subject.name}: equal to {trainer.name} on {row_count:,} rows, with code for {target}.")
    if schema.hashed_features and not data:
        print(
            "  The model lists no labels, so those rows had small numbers for them. Give data to check yours."
        )
    print_assistance([trainer])
    return True


def _first_difference(
    model: Model, trainer: Trainer, forest: Forest, rows: Any, codes: Any, first_row: int
) -> str | None:
    """Describe the first answer that differs. treecomp scores `rows`, and the trainer scores `codes`."""
    calls = [(raw, size) for raw in (True, False) for size in (codes.shape[0], *_SMALL_BATCHES)]
    # treecomp goes first, since its errors for bad rows are clearer.
    compiled_answers = [model.predict(rows[:size], raw_score=raw) for raw, size in calls]
    trainer_answers = {raw: trainer.predict(codes, raw_score=raw) for raw in (True, False)}
    for (raw, size), actual in zip(calls, compiled_answers, strict=True):
        noun = "raw score" if raw else "prediction"
        expected = trainer_answers[raw][:size]
        if actual.shape != expected.shape:
            return f"The {noun}s have the shape {actual.shape} in place of {expected.shape}."
        allowed_ulps = 0 if raw else forest.schema.conventions.prediction_ulps
        wrong_rows = differing_rows(actual, expected, forest.link, allowed_ulps)
        if len(wrong_rows):
            row = wrong_rows[0]
            return (
                f"The {noun} differs in {len(wrong_rows):,} of a batch of {len(actual):,} rows, "
                f"first in row {first_row + row + 1:,}:\n"
                f"  row       {textwrap.shorten(_shown(codes, row), _MOST_ROW_CHARACTERS)}\n"
                f"  treecomp  {actual[row].tolist()}\n"
                f"  trainer   {expected[row].tolist()}"
            )
    return None


def _shown(rows: Any, row: int) -> str:
    """Return a row's values as text. Those of a sparse matrix come with their columns."""
    values = rows[row]
    if is_sparse(values):
        return str(dict(zip(values.indices.tolist(), values.data.tolist(), strict=True)))
    return str(values.tolist())
