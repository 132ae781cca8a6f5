"""A model as a stage of Ray Data."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray

from treecomp.calls.result_names import batch_column_names
from treecomp.calls.trainer_options import Options, check_names
from treecomp.ensemble import Ensemble
from treecomp.errors import InputError, listed, warn
from treecomp.forest import Array, Schema
from treecomp.forest.schema import stored_name
from treecomp.inputs.kinds.dicts import open_sequence
from treecomp.inputs.kinds.recognition import InputKind, kind_of
from treecomp.model import Model
from treecomp.portable import check_compiled, members_of
from treecomp.ray.methods import (
    PER_ROW_OPTIONS,
    checked_values,
    in_our_spelling,
    scoring_methods,
    weighted_members,
)
from treecomp.runtime.ensemble.keys import MemberKeys

_COLUMN_OPTIONS = (*PER_ROW_OPTIONS, "keys")  # Each is given as the name of a column.

# Every batch has all the members read from memory, which takes as long as scoring some hundreds of rows.
_ENSEMBLE_BATCH_ROWS = 16_384
_SHORT_BATCH_ROWS = 2048
_MANY_MEMBERS = 100  # Fewer stay in the CPU's caches.
_SHORT_BATCHES_BEFORE_WARNING = 20  # In a row. Each task's last batch may be short.


class Predictor:
    """For `ds.map_batches(Predictor, fn_constructor_args=(model,), batch_format="pyarrow")`.

    `model` is a model, an ensemble or an object reference to one. Each batch gives the columns in `keep`,
    and the result of `method` in the column `output`, or in several with that prefix. `options` go to
    the method; `keys` and `base_margin` name the column that holds them. For a large ensemble, also give
    `map_batches` a `batch_size` of about 16,384.
    """

    def __init__(
        self,
        model: Any,
        *,
        keep: str | Sequence[str] = (),
        method: str = "predict",
        output: str = "prediction",
        **options: Any,
    ) -> None:
        if isinstance(model, ray.ObjectRef):  # Ray Data does not resolve a constructor's arguments.
            model = ray.get(model)
        check_compiled(model, "Predictor takes a Model or an Ensemble")
        members = members_of(model)
        options = checked_values(method, _checked_options(model, method, options), members)
        self._model = model
        self._method = method
        self._options = options
        self._column_of_option = {
            option: options[option] for option in _COLUMN_OPTIONS if options.get(option) is not None
        }
        self._key_column: str | None = options.get("keys")
        self._keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        self._output = output
        self._member_schemas = members.schemas
        self._weighted_schemas = list(dict.fromkeys(weighted_members(members, options).schemas))
        self._has_pipelines = any(schema.steps for schema in members.schemas)
        self._member_keys = MemberKeys(members.names or ())
        self._default_index = self._member_keys.default_index(options.get("default"))
        self._short_batch_count = 0

    def __call__(self, batch: Any) -> Any:
        """Return a batch of the kind given: an Arrow table, a pandas frame or a dict of arrays."""
        kind = kind_of(batch)
        if kind is InputKind.MAPPING:
            return self._score_arrays(batch)
        is_table = kind is InputKind.ARROW_TABLE
        names = batch.column_names if is_table else list(batch)
        schemas = self._schemas_in_use(batch, names)
        features = self._feature_columns(names, schemas)
        types = {name: batch[name].type if is_table else batch[name].dtype for name in features}
        # "dictionary" is Arrow's word for a category.
        categories = [name for name in features if str(types[name]).startswith(("category", "dictionary"))]
        self._check_categories(categories, schemas)
        results = self._result_columns(batch.select(features) if is_table else batch[features], batch)
        if is_table:
            import pyarrow as pa

            return pa.table({name: batch[name] for name in self._keep} | results)
        import pandas as pd

        return pd.concat([batch[self._keep], pd.DataFrame(results, batch.index)], axis=1)

    def _score_arrays(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        if self._key_column is not None:
            raise _numpy_batch_error(f"Column {self._key_column!r} holds the routing keys")
        schemas = self._schemas_in_use(batch, list(batch))
        if any(schema.categorical_features or schema.has_labels for schema in schemas):
            raise _numpy_batch_error("This model has categorical features")
        results = self._result_columns(self._rows_from_arrays(batch, schemas), batch)
        return {name: batch[name] for name in self._keep} | results

    def _rows_from_arrays(self, batch: Mapping[str, Array], schemas: list[Schema]) -> Any:
        other_purposes = {*self._keep, *self._column_of_option.values()}
        first, *others = [name for name in batch if name not in other_purposes] or batch
        is_one_matrix = batch[first].ndim > 1 and not others
        if is_one_matrix and not any(_names_a_feature(name, each) for name in batch for each in schemas):
            return batch[first]  # All the features in one column, as `ray.data.from_numpy` gives.

        import pandas as pd

        features = self._feature_columns(list(batch), schemas)
        return pd.DataFrame({name: batch[name] for name in features if batch[name].ndim == 1}, copy=False)

    def _schemas_in_use(self, batch: Any, names: list[str]) -> list[Schema]:
        """Return the schemas of the members that read this batch. No other is a reason to refuse it."""
        if absent := [name for name in (*self._keep, *self._column_of_option.values()) if name not in names]:
            raise InputError(f"The batch has no column {listed(absent)}. It has {listed(names)}.")
        if self._key_column is None:
            return self._weighted_schemas
        keys = batch[self._key_column]
        content, column = open_sequence(self._key_column, keys)
        indices = self._member_keys.indices_in(
            self._key_column, content, column, len(keys), self._default_index
        )
        member_count = len(self._member_schemas)  # It is also the index of a row that gets NaN.
        routed = np.unique(indices[indices < member_count]).tolist()
        return list(dict.fromkeys(self._member_schemas[index] for index in routed))

    def _goes_by_position(self, schema: Schema) -> bool:
        return schema.feature_names is None or self._options.get("columns") == "position"

    def _feature_columns(self, names: list[str], schemas: list[Schema]) -> list[str]:
        """Return the columns of a batch to give to the model. That of the keys is among them."""
        widths = {schema.feature_count for schema in schemas if self._goes_by_position(schema)}
        if not widths:
            return names  # The model picks its features by name.
        candidates = [name for name in names if name not in self._column_of_option.values()]
        kept = [name for name in candidates if name in self._keep]
        if len(candidates) in widths and len(candidates) - len(kept) not in widths:
            raise InputError(
                f"The model takes {len(candidates)} columns by position, and the batch has that many only "
                f"with {listed(kept)}, which it keeps. Add the feature that is lacking. "
                "To keep a feature, copy it under another name, and keep the copy."
            )
        candidates = [name for name in candidates if name not in kept]
        return candidates if self._key_column is None else [*candidates, self._key_column]

    def _check_categories(self, category_columns: list[str], schemas: list[Schema]) -> None:
        for schema, name in itertools.product(schemas, category_columns):
            if self._goes_by_position(schema):
                is_read = name != self._key_column
            else:
                is_read = _names_a_feature(name, schema)
            if is_read and not schema.reads_labels:
                raise InputError(
                    f"Column {name!r} holds categories, and the model stores no labels for them. Their "
                    "codes can differ from batch to batch, so store the training-time codes as numbers."
                )

    def _result_columns(self, rows: Any, batch: Any) -> dict[str, Array]:
        per_row_options = {option: batch[column] for option, column in self._column_of_option.items()}
        if self._key_column is not None:
            per_row_options["keys"] = self._key_column  # So that members who go by position skip it.
        input_names = _names(rows)
        if self._has_pipelines and kind_of(rows) is InputKind.ARROW_TABLE:
            from treecomp.datafiles.file_rows import FileRows

            rows = FileRows(rows, {})  # As in a file, its nulls may have been NaN or None.
        values = getattr(self._model, self._method)(rows, **(self._options | per_row_options))
        self._note_batch_length(len(values))
        names = batch_column_names(
            self._output, members_of(self._model), self._method, self._options, input_names, values.shape[1:]
        )
        columns = np.ascontiguousarray(values.reshape(-1, len(names)).T)
        results = dict(zip(names, columns, strict=True))
        if taken := [name for name in self._keep if name in results]:
            raise InputError(
                f"The results would replace the kept column {listed(taken)}. Set another `output`."
            )
        return results

    def _note_batch_length(self, row_count: int) -> None:
        """Warn if a large ensemble keeps getting short batches. Only Ray Data can join them."""
        if len(self._member_schemas) < _MANY_MEMBERS:
            return
        self._short_batch_count = self._short_batch_count + 1 if row_count < _SHORT_BATCH_ROWS else 0
        if self._short_batch_count == _SHORT_BATCHES_BEFORE_WARNING:
            warn(
                f"Batches of under {_SHORT_BATCH_ROWS:,} rows are slow for so many members. "
                f"Pass batch_size={_ENSEMBLE_BATCH_ROWS} to map_batches."
            )


def _checked_options(model: Model | Ensemble, method: str, options: Options) -> Options:
    """Check against the method's own signature, before any batch is read. Return them in our spelling."""
    class_name = type(model).__name__
    methods = scoring_methods(type(model))
    if method not in methods:
        raise InputError(
            f"method={method!r} is not a method of this {class_name}. Use one of {listed(methods)}."
        )
    try:
        bound = inspect.signature(getattr(model, method)).bind(None, **options)  # None stands for the rows.
        bound.apply_defaults()
        trainer_options = bound.arguments.pop("trainer_options", {})
        check_names(trainer_options)
    except TypeError as error:
        raise InputError(f"The options do not fit {class_name}.{method}: {error}.") from None
    for option in _COLUMN_OPTIONS:
        if not isinstance(options.get(option), str | None):
            raise InputError(
                f"{option} differs from row to row. Put it in a column, and give that column's name."
            )
    if not trainer_options:
        return options
    if "data" in trainer_options:
        raise InputError("A Predictor takes its rows from each batch. Leave out data.")
    _, translated = in_our_spelling(members_of(model), bound.arguments, trainer_options)
    del translated["X"]
    return translated


def _names(rows: Any) -> list[str]:
    """Return the names of a frame's columns. A matrix has none."""
    if isinstance(rows, np.ndarray):
        return []
    return [str(name) for name in (rows.column_names if hasattr(type(rows), "column_names") else rows)]


def _names_a_feature(name: str, schema: Schema) -> bool:
    return stored_name(name, schema) in (schema.feature_names or ())


def _numpy_batch_error(subject: str) -> InputError:
    """Return the refusal of a NumPy batch. Nothing in a batch shows whether it has been corrupted."""
    return InputError(
        f"{subject}, and NumPy batches can corrupt those: a missing category may become a real one, and "
        'integers beside a missing value are rounded. Pass batch_format="pyarrow" or "pandas" to map_batches.'
    )
