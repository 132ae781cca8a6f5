"""`treecomp predict`: score data files."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from treecomp.artifact.outputs import protect_inputs
from treecomp.building.sources import files_by_name
from treecomp.cli.options import ModelPath
from treecomp.cli.scoring import Combine, Output, Scoring
from treecomp.datafiles.options import DecimalMark, EmptyRows, ReadOptions
from treecomp.ensemble import Ensemble
from treecomp.errors import InputError, UnsupportedModelError, naming
from treecomp.inputs import Matching, Unseen
from treecomp.loading import open_path
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.runtime.background import BACKGROUND_PLACE, Background, background_of_batches
from treecomp.runtime.ensemble.shap import WEIGHT_REMEDY
from treecomp.runtime.members import Members

if TYPE_CHECKING:
    from treecomp.datafiles.parts import DataPart
    from treecomp.datafiles.reading import Batch
    from treecomp.datafiles.writing import Results

_RESULT_CELLS = 1 << 20  # A thousand members, or SHAP values, make results far wider than the data.
_FIRST_CALL_ROWS = 64  # The first call is small, since it shows how wide the results are.
_DROP_REMEDY = "Or leave it out, with `treecomp build --drop`."

_file_option = partial(typer.Option, rich_help_panel="Where a CSV file is ambiguous", show_default=False)


def command(
    model: ModelPath,
    data: Annotated[
        list[str],
        typer.Argument(
            help="CSV, TSV, JSON Lines, Parquet, Arrow or npy files, folders or globs; - for standard input."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="A .csv, .tsv, .parquet or .npy file. Default: CSV on standard output."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column to the output. Repeatable.")
    ] = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Copy every column to the output.")] = False,
    prefix: Annotated[str, typer.Option(help="Put this before the name of each result column.")] = "",
    output: Annotated[Output, typer.Option(help="What to write for each row.")] = "predictions",
    background: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="For --output shap: compare each row with all the rows of this data."
        ),
    ] = None,
    raw_score: Annotated[bool, typer.Option("--raw-score", help="Scores before the link function.")] = False,
    combine: Annotated[
        Combine | None, typer.Option(help="Combine an ensemble's members, in place of a result for each.")
    ] = None,
    quantile: Annotated[
        list[float] | None,
        typer.Option(metavar="Q", help="For --combine quantiles. Repeatable. Default: 0.1, 0.5 and 0.9."),
    ] = None,
    route: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Score each row with the member that this column names."),
    ] = None,
    default: Annotated[
        str | None,
        typer.Option(metavar="MEMBER", help="For --route: the member for unknown and missing keys, or nan."),
    ] = None,
    columns: Annotated[Matching, typer.Option(help="How to match columns to features.")] = "name",
    unseen: Annotated[
        Unseen, typer.Option(help="What a label that training did not see is. Default: as in the trainer.")
    ] = None,
    n_jobs: Annotated[int | None, typer.Option(help="Threads to use. Default: all that are allowed.")] = None,
    header: Annotated[bool | None, _file_option(help="Whether a line names the columns.")] = None,
    encoding: Annotated[str | None, _file_option(help="The text encoding, such as cp1251.")] = None,
    decimal: Annotated[DecimalMark | None, _file_option(help="The decimal mark.")] = None,
    multiline: Annotated[
        bool, _file_option("--multiline", help="Lines in quotes are one cell, even if they look like rows.")
    ] = False,
    empty_rows: Annotated[EmptyRows | None, _file_option(help="What a row with no values is.")] = None,
) -> None:
    """Score the rows of data files, in bounded memory."""
    from treecomp.datafiles.parts import find_parts
    from treecomp.datafiles.reading import read_parts
    from treecomp.datafiles.routes import RouteReader
    from treecomp.datafiles.startup import keep_pandas_from_arrow
    from treecomp.datafiles.writing import write_results

    if out == Path("-"):
        out = None
    options = ReadOptions(
        columns=columns,
        keep=tuple(keep or ()),
        keep_all=keep_all,
        route=route,
        header=header,
        encoding=encoding,
        decimal=decimal,
        empty_rows=empty_rows,
        multiline=multiline,
        unseen=unseen,
        n_jobs=n_jobs,
    )
    scoring = Scoring(output, raw_score, combine, quantile or (), default, background, options)
    parts = find_parts(data)
    background_data = [] if background is None else [background]
    background_parts = find_parts(background_data) if background_data else []
    _check_output(out, model, [*data, *background_data], [*parts, *background_parts])
    keep_pandas_from_arrow()
    opened = open_path(model)
    scoring.check_model(opened)
    members = members_of(opened)
    routes = None if route is None else RouteReader(members.names or (), default, options.unseen)
    compared = _read_background(background_parts, members, options) if background_parts else None
    batches = read_parts(parts, members.schemas, options, routes, members.hashing_forests())
    results_go_to_terminal = out is None and sys.stdout.isatty()
    if sys.stderr.isatty() and not results_go_to_terminal:
        batches = _with_progress(batches)
    with closing(batches):  # Takes the bar down before an error is printed.
        results = _score(batches, opened, scoring, compared, prefix)
        write_results(results, out, types_can_vary=len(parts) > 1 and bool(keep or keep_all), n_jobs=n_jobs)


def _check_output(out: Path | None, model: Path, data: list[str], parts: list[DataPart]) -> None:
    """Refuse an output that would replace an input, or be taken for one by the next run."""
    from treecomp.datafiles.parts import STANDARD_INPUT, would_find

    inputs = list(files_by_name([model]).values())
    inputs += [Path(part.name) for part in parts if part.name != STANDARD_INPUT]
    if out is None:
        if redirected := [path for path in inputs if _is_standard_output(path)]:
            raise InputError(f"The output goes to {redirected[0]}, which is an input. Send it elsewhere.")
        return
    if out.is_file():  # A device, such as a terminal, can be both.
        protect_inputs(inputs, [out])
    if finders := [argument for argument in data if would_find(argument, out)]:
        raise InputError(
            f"{out} would be read as part of {finders[0]} the next time. Give -o a place outside the data."
        )


def _is_standard_output(path: Path) -> bool:
    try:
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:  # Standard output is no file, or the path's own error is given when it is read.
        return False


def _read_background(parts: list[DataPart], members: Members, options: ReadOptions) -> Background:
    """Read it whole, as the data is read. It may have the columns of --keep and --route, or lack them."""
    from treecomp.datafiles.reading import read_parts

    extras = options.keep if options.route is None else (*options.keep, options.route)
    options = replace(options, keep=(), keep_all=False, route=None, extras=extras, is_background=True)
    batches = [
        batch.rows for batch in read_parts(parts, members.schemas, options, None, members.hashing_forests())
    ]
    with naming(parts[0].name, InputError):
        return background_of_batches(batches, None, members, options.columns, options.unseen)


def _score(
    batches: Iterable[Batch],
    model: Model | Ensemble,
    scoring: Scoring,
    background: Background | None,
    prefix: str,
) -> Iterator[Results]:
    """Score each batch in calls whose results stay within `_RESULT_CELLS`."""
    from treecomp.datafiles.writing import Results

    rows_per_call = _FIRST_CALL_ROWS
    names = None
    for batch in batches:
        start = 0
        while names is None or start < len(batch.rows):  # Even no rows have a header.
            rows = slice(start, start + rows_per_call)
            keys = None if batch.keys is None else batch.keys[rows]
            try:
                values = scoring.score(model, batch.rows[rows], keys, background)
            except InputError as error:
                # A refused label has its place, and so has a fault of the background.
                has_place = f"{batch.file_name}, " in str(error) or BACKGROUND_PLACE in str(error)
                raise InputError(str(error) if has_place else f"{batch.file_name}: {error}") from None
            except UnsupportedModelError as error:  # The command has no weights to offer as a remedy.
                raise UnsupportedModelError(str(error).replace(WEIGHT_REMEDY, _DROP_REMEDY)) from None
            if names is None:
                names = [prefix + name for name in scoring.result_names(model, batch.rows, values.shape[1:])]
                rows_per_call = max(_RESULT_CELLS // max(len(names), 1), 1)
            yield Results(values, names, {name: column[rows] for name, column in batch.kept.items()})
            start = rows.stop


def _with_progress(batches: Iterable[Batch]) -> Generator[Batch, None, None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = ("{task.fields[rows]:,} rows", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None, rows=0)
        row_count = 0
        for batch in batches:
            yield batch
            row_count += len(batch.rows)
            total = 1.0 if batch.progress else None  # The length of a pipe is unknown.
            progress.update(task, rows=row_count, completed=batch.progress, total=total)
