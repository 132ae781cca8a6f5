"""A model file in the installed library that trained it, as the oracle for `verify` and `bench`."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from treecomp.errors import MissingDependencyError, UnsupportedModelError
from treecomp.forest import Array, Forest, Schema
from treecomp.importers import Source, family_table
from treecomp.importers.formats import unpack
from treecomp.inputs import open_rows
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.labels.open_codebooks import label_text


class Trainer:
    """Imports the library and words its errors. The model's family knows how to call it."""

    def __init__(self, source: Source, forest: Forest) -> None:
        library = forest.schema.library
        title = forest.schema.conventions.title
        load_oracle = family_table()[library].load_oracle
        if load_oracle is None:
            raise UnsupportedModelError(f"{title} cannot load {source.name}: it reads no model files.")
        try:
            module = importlib.import_module(library)
        except (ImportError, OSError) as error:
            raise MissingDependencyError(
                f"Verifying {source.name} needs {library} ({error}). Run: pip install {library}"
            ) from None
        self._schema = forest.schema
        self.name = f"{title} {module.__version__}"
        data = unpack(source.data)
        try:
            self._oracle = load_oracle(module, data, forest)
        except Exception as error:  # LightGBM's own error has no narrower base.
            cause = str(error).partition("\n")[0].rstrip(".")
            raise UnsupportedModelError(f"{self.name} cannot load {source.name}: {cause}.") from None
        self.assistance = self._oracle.assistance  # A report of agreement must have these sentences.
        self.caveat = f"\n  {self._oracle.caveat}" if self._oracle.caveat else ""  # For one of a difference.
        self.fastest_call = self._oracle.fastest_call

    def predict(self, rows: Array, *, raw_score: bool) -> Array:
        return self._oracle.predict(with_text_labels(rows, self._schema), raw_score=raw_score)


def print_assistance(trainers: Iterable[Trainer]) -> None:
    sentences = [sentence for trainer in trainers for sentence in trainer.assistance]
    for sentence in dict.fromkeys(sentences):
        print(f"  {sentence}")


def file_batches(data: str, forest: Forest) -> Iterator[tuple[Any, Array]]:
    """Yield each batch as it was read, and as an array in the form that the trainer takes."""
    from treecomp.datafiles import read_batches

    for rows in read_batches(data, [forest.schema], forests=[forest]):
        if len(rows):
            array = as_array(rows, forest.schema)
            if array is not rows and array.dtype != object:
                with np.errstate(over="ignore"):
                    array = array.astype(forest.input_precision)
            yield rows, array


def as_array(rows: Any, schema: Schema) -> Array:
    """Return a table as an array of the model's columns and codes. An array is returned as it is."""
    opened = open_rows(rows)
    array: Array = opened.to_matrix(schema) if isinstance(opened, FrameRows) else rows
    return array


def with_text_labels(rows: Array, schema: Schema) -> Array:
    """Return the rows with text in their hashed features, since such a trainer takes no float there."""
    if not schema.hashed_features:
        return rows
    objects = rows.astype(object)
    for feature in schema.hashed_features:
        objects[:, feature] = list(map(label_text, objects[:, feature]))
    return objects
