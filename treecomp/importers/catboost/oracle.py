"""A model file in the installed CatBoost."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from treecomp.forest import Array, Forest, Link
from treecomp.importers.family import Oracle
from treecomp.process.libraries import is_sparse

_PREDICTION_TYPES = {
    Link.IDENTITY: "RawFormulaVal",
    Link.SIGMOID: "Probability",
    Link.SOFTMAX: "Probability",
    Link.EXP: "Exponent",
    Link.VARIANCE: "RMSEWithUncertainty",
}


class CatboostOracle(Oracle):
    def __init__(self, catboost: Any, data: bytes, forest: Forest) -> None:
        self._model = catboost.CatBoost().load_model(blob=data)
        self._prediction_type = _PREDICTION_TYPES[forest.link]
        self._output_count = forest.output_count
        self._columns = None
        names = list(self._model.feature_names_)
        if forest.schema.feature_names and len(names) > forest.schema.feature_count:
            column_of = {name: column for column, name in enumerate(names)}
            self._columns = [column_of[name] for name in forest.schema.feature_names]

    def predict(self, rows: Array, *, raw_score: bool) -> Array:
        prediction_type = "RawFormulaVal" if raw_score else self._prediction_type
        results: Array = self._model.predict(self._with_dropped_columns(rows), prediction_type)
        has_both_classes = self._output_count == 1 and results.ndim == 2
        return results[:, 1] if has_both_classes else results

    def fastest_call(self, threads: int) -> Callable[[Array], object]:
        predict = partial(self._model.predict, prediction_type=self._prediction_type, thread_count=threads)
        return predict if self._columns is None else lambda rows: predict(self._with_dropped_columns(rows))

    def _with_dropped_columns(self, rows: Any) -> Any:
        """Put back the gaps of `drop_unused_features`, which CatBoost's arrays still have."""
        if self._columns is None:
            return rows
        shape = rows.shape[0], max(self._columns) + 1
        if is_sparse(rows):
            return type(rows)((rows.data, np.take(self._columns, rows.indices), rows.indptr), shape)
        all_columns = np.zeros(shape, rows.dtype)
        all_columns[:, self._columns] = rows
        return all_columns
