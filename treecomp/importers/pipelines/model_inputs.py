"""How the Pipeline's last step reads what the others give it, as the last operations of the circuit."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse

from treecomp.forest import ZERO_BAND, Array, Forest, Labels, Link, SplitKind
from treecomp.forest.city_hash import city_hash
from treecomp.forest.combinations import HASH_BITS
from treecomp.forest.label_lists import known_labels, usual_labels
from treecomp.forest.number_types import TypeRule
from treecomp.forest.rounding import EXACT_INTEGERS, greatest_rounding_to
from treecomp.importers.families import wrapper_rules_for
from treecomp.importers.pipelines.circuit import Circuit, Column
from treecomp.importers.pipelines.operations import Operation, cuts_around, is_absent
from treecomp.importers.pipelines.structure import Step
from treecomp.importers.pipelines.wiring import Container, Table

# From these sizes on, it matters to a threshold whether an integer goes through float32, or float64.
_INEXACT_IN_FLOAT32 = 2.0**24
_BEYOND_INTEGERS = 2.0**64


class _Numbers(Operation):
    """Rounds numbers as the model does, and gives NaN for all that it takes for missing."""

    passes_values = False
    reads_numbers = True

    def __init__(self, width: int, forest: Forest, table: Table, *, keeps_tiny_values: bool) -> None:
        super().__init__(width)
        schema = forest.schema
        is_sparse = table.sparse_class is not None
        self._precision = forest.input_precision
        self._absent_is_missing = is_sparse and schema.conventions.absent_entries_are_missing
        self._flushes_zeros = forest.flushes_zeros and not keeps_tiny_values
        self._marker = np.float32(np.nan if schema.missing_value is None else schema.missing_value)
        # Such are scikit-learn's trees, but for HistGradientBoosting.
        checks_values = schema.library == "sklearn" and not schema.reads_float64
        self._refuses_nan = schema.refuses_missing_values or (checks_values and is_sparse)
        self._refuses_infinity = checks_values and (
            forest.link is not Link.ISOLATION or schema.refuses_missing_values
        )
        self._own_cuts = np.append(
            cuts_around([self._marker, -ZERO_BAND, ZERO_BAND]), [-np.inf, np.finfo(np.float64).max]
        )

    def transform(self, matrix: Array) -> Array:
        given = matrix.astype(np.float64)
        numbers = given.astype(self._precision)
        is_missing = (numbers == self._marker) | (self._absent_is_missing & is_absent(given))
        numbers = np.where(is_missing, np.nan, numbers.astype(np.float64))
        if (self._refuses_nan and np.isnan(numbers).any()) or (
            self._refuses_infinity and np.isinf(numbers).any()
        ):
            raise ValueError
        return np.where(np.abs(numbers) <= ZERO_BAND, 0, numbers) if self._flushes_zeros else numbers

    def _doubts(self, matrix: Array) -> Array:
        return super()._doubts(matrix if matrix.dtype == object else matrix.astype(self._precision))

    def cuts_before(self, position: int, cuts_after: Array) -> Array:
        cuts = np.append(cuts_after, self._own_cuts)
        return greatest_rounding_to(cuts) if self._precision == "float32" else cuts


class _Codes(Operation):
    """Gives the codes that the model has for its own labels."""

    passes_values = False
    reads_labels = True
    first_discrete_output = 0

    def __init__(self, forest: Forest, labels: dict[int, Labels]) -> None:
        super().__init__(len(labels))
        self._schema = forest.schema
        self._features = list(labels)
        self._lists = list(labels.values())

    def fillers(self) -> Array:
        return np.array([labels[0] for labels in self._lists], object)

    def labels(self, position: int) -> Sequence[Any]:
        has_null = self._features[position] in self._schema.features_with_null_category
        return (*self._lists[position], None) if has_null else self._lists[position]

    def transform(self, matrix: Array) -> Array:
        codes = np.empty(matrix.shape)
        for position, labels in enumerate(self._lists):
            code_of: dict[Any, float] = {label: code for code, label in enumerate(labels)}
            other = np.nan
            if self._features[position] in self._schema.features_with_null_category:
                code_of[None] = np.nan
                other = len(labels)
            codes[:, position] = [code_of.get(value, other) for value in matrix[:, position]]
        is_marker = codes == self._schema.missing_value
        return np.where(is_marker, np.nan, codes)

    def refused(self, matrix: Array) -> Array:
        is_refused = np.zeros(matrix.shape, bool)
        for position, labels in enumerate(
            self._lists if self._schema.conventions.refuses_unseen_labels else ()
        ):
            known = set(labels)
            is_refused[:, position] = [
                _is_label(value) and value not in known for value in matrix[:, position]
            ]
        return is_refused


class _Hashes(Operation):
    """Gives the hash of each label, for a model that knows no more of them."""

    passes_values = False
    reads_labels = True
    takes_any_label = True
    first_discrete_output = 0

    def fillers(self) -> Array:
        return np.full(self.width, 1, object)

    def transform(self, matrix: Array) -> Array:
        texts = (value if isinstance(value, str) else str(int(value)) for value in matrix.ravel())
        hashes = [city_hash(text.encode()) % (1 << HASH_BITS) for text in texts]
        return np.array(hashes, np.float64).reshape(matrix.shape)

    def refused(self, matrix: Array) -> Array:
        is_hashable = [
            isinstance(value, str) or (_is_label(value) and value % 1 == 0) for value in matrix.ravel()
        ]
        return ~np.array(is_hashable, bool).reshape(matrix.shape)


def _is_label(value: Any) -> bool:
    return isinstance(value, str | Real) and bool(value == value)


def wire_model(circuit: Circuit, model: Step, forest: Forest, table: Table) -> list[Column]:
    """Return, for each of the model's features, the wires with what its splits compare."""
    schema = forest.schema
    if len(table.columns) != schema.feature_count:
        raise model.unfoldable(f"it takes {schema.feature_count} columns, and is given {len(table.columns)}")
    labels = _model_labels(model, forest, table)
    hashed = list(schema.hashed_features)
    numeric = sorted(set(range(schema.feature_count)).difference(labels, hashed))
    columns = _with_integers_rounded(circuit, model, forest, table)
    for features, operation in (
        (numeric, _Numbers(len(numeric), forest, table, keeps_tiny_values=_keeps_tiny_values(model, table))),
        (list(labels), _Codes(forest, labels)),
        (hashed, _Hashes(len(hashed))),
    ):
        outputs = circuit.add(model, operation, [columns[feature] for feature in features])
        for feature, column in zip(features, outputs, strict=True):
            columns[feature] = column
    return columns


def _keeps_tiny_values(model: Step, table: Table) -> bool:
    """Tell whether LightGBM would see the values near zero in such a table, which it flushes in others."""
    rules = wrapper_rules_for(model.estimator)
    if table.container is Container.POLARS and rules is not None:
        return rules.input_settings(model.estimator).reads_tables
    return table.sparse_class not in (None, scipy.sparse.csc_matrix)


def _model_labels(model: Step, forest: Forest, table: Table) -> dict[int, Labels]:
    """Return the model's own lists of labels, by feature."""
    schema = forest.schema
    lists = schema.category_labels
    labels = known_labels(schema)
    if labels is None and all(isinstance(label, str) for each in lists or () for label in each or ()):
        labels = usual_labels(schema) or None  # If it is wrong, text comes where numbers are taken.
    may_take_codes = (
        lists is None
        and not schema.conventions.arrays_hold_labels
        and table.container is not Container.ARRAY
        and any(table.columns[feature][0].parent is None for feature in schema.categorical_features)
    )
    if labels is None or None in (lists or ()) or may_take_codes:
        raise model.unfoldable("it does not show which labels its category columns have")
    return labels


def _with_integers_rounded(circuit: Circuit, model: Step, forest: Forest, table: Table) -> list[Column]:
    """Allow for integers that reach the model, where its thresholds are so large that rounding shows."""
    sizes = np.abs(np.where(forest.kind <= SplitKind.ZERO_MISSING, forest.threshold, 0))
    sizes = np.where(sizes < _BEYOND_INTEGERS, sizes, 0)
    columns = list(table.columns)
    if forest.input_precision == "float32":
        for feature in np.unique(forest.feature[sizes >= EXACT_INTEGERS]).tolist():
            circuit.type_node(TypeRule.REFUSES_INTEGERS, [table.types[feature]])
    elif forest.schema.conventions.rounds_arrays_unless_native_floats and table.container is Container.ARRAY:
        features = np.unique(forest.feature[sizes >= _INEXACT_IN_FLOAT32]).tolist()
        node = circuit.type_node(TypeRule.ROUNDS_INTEGERS, table.types)
        given = [columns[feature] for feature in features]
        rounded = circuit.add(model, Operation(len(features)), given, [node] * len(features))
        for feature, column in zip(features, rounded, strict=True):
            columns[feature] = column
    return columns
