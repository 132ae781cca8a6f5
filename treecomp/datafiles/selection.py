"""Select the columns of a file that the models read and that the user keeps."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treecomp.calls.description import all_feature_names
from treecomp.datafiles.options import ReadOptions
from treecomp.datafiles.source import DataFile
from treecomp.errors import InputError, listed, naming
from treecomp.forest import Schema
from treecomp.inputs.names import generated_names, generated_names_in, match_columns

_INDEX_NAME = re.compile(r"|Unnamed: 0|__index_level_\d+__")  # What pandas and R call a column of row names.

_Inputs = tuple[dict[str, int], list[Sequence[int]]]  # The `inputs` and `features` of a ColumnSelection.


class ColumnSelection(NamedTuple):
    """Columns are given by their index in the file. Those of Hive partitions follow those that it stores."""

    file_name: str
    header: Sequence[str] | None
    inputs: dict[str, int]  # The table that `predict` will see: its names, and the column for each.
    features: list[Sequence[int]]  # For each model, the column of each feature. A misfit has none.
    kept: dict[str, int]
    partitions: dict[int, tuple[str, str | None]]  # The name and the value of each.
    key: int | None  # The column of --route.
    misfits: dict[int, str]  # With --route: why a model, by its index, cannot read the file.

    @property
    def columns(self) -> list[int]:
        """Return the columns to read from the file. Arrow needs at least one to count the rows."""
        return sorted({*self.inputs.values(), *self.verbatim} - self.partitions.keys()) or [0]

    @property
    def verbatim(self) -> set[int]:
        """Return the columns whose text must stay as it is, so that "007" is not 7."""
        return {column for column in (*self.kept.values(), self.key) if column is not None}

    def describe(self, column: int) -> str:
        if column in self.partitions:
            return f"partition {self.partitions[column][0]!r}"
        return f"column {column + 1}" + (f" ({self.header[column]!r})" if self.header else "")


class Cells(NamedTuple):
    """A batch of the selected columns, as the file holds them."""

    selection: ColumnSelection
    columns: dict[int, pa.Array]
    row_numbers: NDArray[np.int64]
    progress: float | None
    row_unit: str = "row"  # What `row_numbers` count. In a text file, the "line" on which each row starts.
    delimiter: str | None = None  # Only for CSV and TSV.
    null_may_be_text: bool = False  # Whether the file writes the text "" as it does a null.
    retyped: frozenset[int] = frozenset()  # Columns of JSON that hold numbers as text, as CSV does.

    def has_lost_type(self, column: int) -> bool:
        """Return whether the column's text may stand for numbers or missing values."""
        return bool(self.delimiter) or column in self.retyped or column in self.selection.partitions

    def where(self, column: int) -> Callable[[int], str]:
        """Return what gives the place of a row's cell, for messages."""
        selection, unit, row_numbers = self.selection, self.row_unit, self.row_numbers
        return lambda row: f"{selection.file_name}, {unit} {row_numbers[row]}, {selection.describe(column)}"

    def with_partitions(self) -> "Cells":
        """Add a column of text for each partition."""
        added = {
            column: pa.repeat(pa.scalar(value, pa.string()), len(self.row_numbers))
            for column, (_, value) in self.selection.partitions.items()
        }
        return self._replace(columns=self.columns | added)


def folded(name: str) -> str:
    """Return a name without what people vary: letter case, spacing and underscores."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "")
    return "_".join(name.replace("_", " ").split())


def wanted_names(schemas: Sequence[Schema]) -> Sequence[str]:
    """Return the columns that the models with names need between them."""
    return all_feature_names([schema for schema in schemas if schema.feature_names]) or ()


class ColumnSelector:
    """Selects the same columns from each file of a data set, in whatever order the file has them."""

    def __init__(self, schemas: Sequence[Schema], options: ReadOptions) -> None:
        self.schemas = schemas
        self.options = options
        # As the first file has them.
        self._all_names: list[str] | None = None
        self._positional_names: list[str] | None = None

    def select(
        self,
        file: DataFile,
        header: Sequence[str] | None,
        width: int,
        *,
        line: int = 0,
        is_ordered: bool = True,
    ) -> ColumnSelection:
        """Select one file's columns. `header` is None if it has none, and `line` is where a CSV table starts.

        Unless `is_ordered`, the order of the header means nothing.
        """
        with naming(f"{file.name}, line {line}" if line else file.name, InputError):
            return self._select(file, header, width, is_ordered=is_ordered)

    def _select(
        self, file: DataFile, header: Sequence[str] | None, width: int, *, is_ordered: bool
    ) -> ColumnSelection:
        stored_names = header or [f"column_{column + 1}" for column in range(width)]
        taken = {folded(name) for name in stored_names}
        partitions = [item for item in file.partitions.items() if folded(item[0]) not in taken]
        added = dict(enumerate(partitions, width))
        all_names = [*stored_names, *(name for name, _ in added.values())]
        kept = _find_named(all_names, "--keep", self.options.keep)
        route = self.options.route
        key = None if route is None else _find_named(all_names, "--route", [route])[route]
        # A partition has no position among the file's columns, so it is found only by name.
        named_extras = {column for column in (*kept.values(), key) if column is not None and column < width}
        extras = self.options.extras
        named_extras |= {
            column for column, name in enumerate(_respelt(stored_names, extras)) if name in extras
        }

        def by_position(schemas: Sequence[Schema]) -> list[int]:
            if len(counts := sorted({schema.feature_count for schema in schemas})) > 1:
                raise InputError(
                    f"the models take {listed(counts)} columns by position, so no one file fits them all."
                )
            if header and self.options.columns == "name":
                columns = _by_generated_names(header, named_extras, schemas, is_ordered=is_ordered)
                if columns is not None:
                    return columns
            columns = _by_position(header or (), width, counts[0], named_extras, is_ordered=is_ordered)
            return self._as_in_first_file(header, columns) if header else columns

        def find_inputs(schemas: Sequence[Schema]) -> _Inputs:
            if header is None or self.options.columns == "position":
                return _inputs_in_order(schemas, by_position(schemas))
            return _inputs_by_name(all_names, schemas, by_position)

        misfits = {} if key is None else _misfits(self.schemas, find_inputs)
        fitting = {index: schema for index, schema in enumerate(self.schemas) if index not in misfits}
        inputs, found = find_inputs(list(fitting.values())) if fitting else ({}, [])
        features_of = dict(zip(fitting, found, strict=True))
        features = [features_of.get(index, ()) for index in range(len(self.schemas))]
        if self.options.keep_all:
            kept = self._all_columns(all_names)
        used = {*inputs.values(), *kept.values(), key}
        used_partitions = {column: partition for column, partition in added.items() if column in used}
        return ColumnSelection(
            file.name, all_names if header else None, inputs, features, kept, used_partitions, key, misfits
        )

    def _all_columns(self, header: list[str]) -> dict[str, int]:
        remedy = "Name the columns to copy with --keep, in place of --keep-all."
        self._all_names = self._all_names or header
        column_of = {name: column for column, name in enumerate(_respelt(header, self._all_names))}
        if len(column_of) < len(header):
            repeated = [name for name, count in Counter(map(folded, header)).items() if count > 1]
            raise InputError(f"more than one column is called {listed(repeated)}. {remedy}")
        if unshared := sorted(column_of.keys() ^ set(self._all_names)):
            raise InputError(f"only one of this file and the first has {listed(unshared)}. {remedy}")
        return {name: column_of[name] for name in self._all_names}

    def _as_in_first_file(self, header: Sequence[str], columns: list[int]) -> list[int]:
        """Return the columns in the first file's order, which a later one with its names need not have."""
        names = [folded(header[column]) for column in columns]
        first_names = self._positional_names = self._positional_names or names
        if names == first_names:
            return columns
        if sorted(names) == sorted(set(first_names)):
            column_of = dict(zip(names, columns, strict=True))
            return [column_of[name] for name in first_names]
        if self.options.columns == "position":
            return columns
        raise InputError(
            f"the columns are {listed(names)}, but the first file has {listed(first_names)}. "
            "Rename them, or pass --columns position to take them in order."
        )


def _find_named(header: list[str], option: str, wanted: Sequence[str]) -> dict[str, int]:
    """Return the columns that an option names."""
    names = _respelt(header, wanted)
    for name in wanted:
        if names.count(name) != 1:
            raise InputError(f"{option} needs one column called {name!r}, and the file has {listed(names)}.")
    return {name: names.index(name) for name in wanted}


def _misfits(schemas: Sequence[Schema], find_inputs: Callable[[Sequence[Schema]], _Inputs]) -> dict[int, str]:
    """Return why each member that lacks its columns cannot read the file, for a row routed to it."""
    causes: dict[object, str] = {}  # Members mostly have the same columns, which are then matched once.
    misfits = {}
    for index, schema in enumerate(schemas):
        columns = schema.conventions, schema.feature_names, schema.feature_count, schema.dropped_features
        if columns not in causes:
            try:
                find_inputs([schema])
                causes[columns] = ""
            except InputError as error:
                cause = str(error)
                causes[columns] = cause[0].upper() + cause[1:]
        if causes[columns]:
            misfits[index] = causes[columns]
    return misfits


def _inputs_in_order(schemas: Sequence[Schema], columns: list[int]) -> _Inputs:
    names = schemas[0].feature_names
    if not names or any(schema.feature_names != names for schema in schemas):
        names = tuple(map(str, range(len(columns))))  # `predict` takes these by position.
    return dict(zip(names, columns, strict=True)), [columns] * len(schemas)


def _inputs_by_name(
    header: list[str], schemas: Sequence[Schema], by_position: Callable[[Sequence[Schema]], list[int]]
) -> _Inputs:
    names = _respelt(header, wanted_names(schemas))
    features = [match_columns(names, schema, "name") if schema.feature_names else () for schema in schemas]
    name_of = {column: names[column] for model_columns in features for column in model_columns}
    columns = sorted(name_of)
    if nameless := [schema for schema in schemas if schema.feature_names is None]:
        columns = by_position(nameless)
        if extra := [name for column, name in name_of.items() if column not in columns]:
            raise InputError(f"{listed(extra)} would be extra for the models without names.")
    inputs = {name_of.get(column, f"unnamed {index}"): column for index, column in enumerate(columns)}
    return inputs, [found or columns for found in features]


def _respelt(header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Return the header, with a wanted name in place of each loose spelling of one that it lacks."""
    names = list(header)
    wanted_set = set(wanted)
    for normalize in (lambda name: name.strip().replace(" ", "_"), folded):  # Equal letter case comes first.
        lacking = {normalize(name): name for name in sorted(wanted_set.difference(names))}
        names = [name if name in wanted_set else lacking.get(normalize(name), name) for name in names]
    return names


def _index_columns(header: Sequence[str]) -> set[int]:
    return {column for column, name in enumerate(header) if _INDEX_NAME.fullmatch(name.strip())}


def _by_generated_names(
    header: Sequence[str], extras: set[int], schemas: Sequence[Schema], *, is_ordered: bool
) -> list[int] | None:
    """Return the column of each feature, if the header has names such as `f0` for models without names."""
    choices = generated_names(schemas[0])
    names = _respelt(header, [name for choice in choices for name in choice])
    for choice in choices:
        # The order of the fields of JSON means nothing, so it leaves no doubt.
        if not is_ordered and set(choice) <= set(names):
            return list(match_columns(names, replace(schemas[0], feature_names=choice), "name"))
    left_out = _index_columns(header) | extras
    other_names = [name for column, name in enumerate(names) if column not in left_out]
    for schema in {schema.conventions: schema for schema in schemas}.values():
        if found := generated_names_in(names, schema) or generated_names_in(other_names, schema):
            return list(match_columns(names, replace(schema, feature_names=found), "name"))
    return None


def _by_position(
    header: Sequence[str], width: int, count: int, extras: set[int], *, is_ordered: bool
) -> list[int]:
    """Return the column of each feature. `extras` are those of --keep and --route, which are none."""
    if not is_ordered:
        raise InputError(
            "the columns go by position, but the first object lacks some fields, so their order is "
            "unknown. Write every field there, as null if it is missing."
        )
    left_out = _index_columns(header) | extras
    columns = [column for column in range(width) if column not in left_out]
    if len(columns) == count:
        return columns
    remedy = (
        "Name each extra column with --keep, or remove it."
        if len(columns) > count
        else "Add the missing ones."
    )
    if extras and len(columns) < count:
        remedy += (
            " A column of --keep or --route is never a feature by position. If it is one, use --keep-all, "
            "or give --route a copy of it."
        )
    raise InputError(
        f"the file has {len(columns)} columns of data, but the model takes {count}, by position. {remedy}"
    )
