"""Follow a Pipeline's input columns through its steps, and note how types and containers change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn import compose, feature_selection, impute, pipeline, preprocessing
from sklearn.utils._set_output import _auto_wrap_is_configured, _get_output_config

from treecomp.forest.number_types import FLOAT32, FLOAT64, TypeRule
from treecomp.importers.pipelines import operations
from treecomp.importers.pipelines.circuit import Circuit, Column, Wire
from treecomp.importers.pipelines.operations import ABSENT, Monotone, StepOperation
from treecomp.importers.pipelines.structure import Step, flattened, is_passthrough
from treecomp.importers.wrappers import is_from, is_overridden, not_fitted

_LEAST_POSITIVE = float(np.nextafter(0, 1))


class Container(StrEnum):
    """The values are those of `set_output`."""

    ARRAY = "default"
    PANDAS = "pandas"
    POLARS = "polars"


class Table(NamedTuple):
    """What one step hands to the next."""

    columns: list[Column]
    types: list[int]  # The type node of each column. An array without columns still has one.
    container: Container = Container.ARRAY
    sparse_class: type | None = None

    @classmethod
    def array(cls, columns: list[Column], type_node: int, sparse_class: type | None = None) -> Table:
        return cls(columns, [type_node] * max(len(columns), 1), Container.ARRAY, sparse_class)

    def taken(self, positions: Sequence[int]) -> Table:
        columns = [self.columns[position] for position in positions]
        return self._replace(columns=columns, types=[self.types[position] for position in positions])


_Method = Callable[["Wiring", Step, Table], Table]


class Wiring:
    """Adds steps to a circuit."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit

    def through(self, steps: Sequence[Step], table: Table) -> Table:
        """Return what the steps make of the table."""
        for step in steps:
            with step.asked():
                table = self._as_configured(step, self.method_for(step)(self, step, table))
        return table

    @classmethod
    def method_for(cls, step: Step) -> _Method:
        """Return the method that adds such a step. Raise an error if there is none."""
        methods: dict[Any, _Method] = {
            compose.ColumnTransformer: cls._column_transformer,
            pipeline.FeatureUnion: cls._union,
            feature_selection.SelectorMixin: cls._selector,
            impute.SimpleImputer: cls._imputer,
            impute.MissingIndicator: cls._indicator,
            preprocessing.StandardScaler: cls._scaler,
            preprocessing.MinMaxScaler: cls._scaler,
            preprocessing.MaxAbsScaler: cls._scaler,
            preprocessing.RobustScaler: cls._scaler,
            preprocessing.PowerTransformer: cls._power,
            preprocessing.FunctionTransformer: cls._function,
            preprocessing.Binarizer: cls._binarizer,
            preprocessing.KBinsDiscretizer: cls._discretizer,
            preprocessing.OneHotEncoder: cls._one_hot,
            preprocessing.OrdinalEncoder: cls._encoder,
            preprocessing.TargetEncoder: cls._encoder,
        }
        estimator = step.estimator
        known_class = next((each for each in methods if isinstance(estimator, each)), None)
        if known_class is None:
            raise step.unfoldable(
                "it is none of the steps that are known to act on one column at a time, and to keep its order"
            )
        is_selector = known_class is feature_selection.SelectorMixin
        if not (is_selector or is_from(type(estimator), "sklearn")):
            raise step.unfoldable("its class is not scikit-learn's own")
        for method in ("transform", "_transform"):
            if is_overridden(estimator, method, "sklearn"):
                raise step.unfoldable(f"it has its own {method}")
        is_stateless = known_class in (pipeline.FeatureUnion, preprocessing.FunctionTransformer)
        if not (is_stateless or hasattr(estimator, "n_features_in_")):
            raise not_fitted(estimator)
        return methods[known_class]

    def _as_configured(self, step: Step, table: Table) -> Table:
        """Put a step's results in the container that `set_output` has chosen."""
        container = _configured_container(step.estimator)
        if container is Container.ARRAY or not _auto_wrap_is_configured(step.estimator):
            return table
        columns = table.columns
        if container is Container.PANDAS and table.container is Container.ARRAY:
            columns = self._circuit.add(step, operations.TextInference(len(columns)), columns)
        # Whatever held the input, it is in that container now.
        types = [self._circuit.type_node(TypeRule.COMMON, [node]) for node in table.types]
        return Table(columns, types, container)

    # Steps that hold others.

    def _column_transformer(self, step: Step, table: Table) -> Table:
        transformer = step.estimator
        blocks = []
        for name, branch, selection in transformer.transformers_:
            positions = transformer._transformer_to_input_indices[name]
            if _is_dropped(branch) or not len(positions):
                continue
            inner = step.inner(name, branch)
            blocks.append(self._branch(inner, table.taken(positions), transformer.transformer_weights, name))
            if np.isscalar(selection):
                raise inner.unfoldable("it is given one column as a vector, and not as a table")
        return self._joined(step, blocks, is_sparse=transformer.sparse_output_)

    def _union(self, step: Step, table: Table) -> Table:
        union = step.estimator
        blocks = [
            self._branch(step.inner(name, branch), table, union.transformer_weights, name)
            for name, branch in union.transformer_list
            if not _is_dropped(branch)
        ]
        return self._joined(step, blocks, is_sparse=any(block.sparse_class for block in blocks))

    def _branch(self, step: Step, table: Table, weights: dict[str, Any] | None, name: str) -> Table:
        block = self.through(flattened(step), table)
        weight = (weights or {}).get(name)
        if weight is None:
            return block
        if not np.isscalar(weight):
            raise step.unfoldable("its weight is not a single number")
        if block.container is Container.POLARS or (np.ones(1, FLOAT32) * weight).dtype != FLOAT32:
            types = [self._circuit.type_node("float64")] * len(block.types)
        else:
            rule = TypeRule.MULTIPLIED if isinstance(weight, int | np.integer) else TypeRule.SCALED
            types = [self._circuit.type_node(rule, [node]) for node in block.types]
        operation = Monotone(operations.Weight(weight), len(block.columns), block.sparse_class)
        return block._replace(columns=self._circuit.add(step, operation, block.columns, types), types=types)

    def _joined(self, step: Step, blocks: list[Table], *, is_sparse: bool) -> Table:
        """Put the blocks side by side."""
        circuit = self._circuit
        blocks = [block for block in blocks if block.types]
        if not blocks:
            return Table.array([], circuit.type_node("float64"))
        sparse_class = None
        if is_sparse:
            examples = [(block.sparse_class or scipy.sparse.coo_matrix)((1, 1)) for block in blocks]
            sparse_class = type(scipy.sparse.hstack(examples).tocsr())
            blocks = [block if block.sparse_class else self._sparsified(step, block) for block in blocks]
        columns = [column for block in blocks for column in block.columns]
        container = _configured_container(step.estimator)
        if container is not Container.ARRAY and all(block.container is container for block in blocks):
            return Table(columns, list(chain(*(block.types for block in blocks if block.columns))), container)
        rule = TypeRule.COMMON if is_sparse else TypeRule.INTERLEAVED
        common = circuit.type_node(
            TypeRule.COMMON, [circuit.type_node(rule, block.types) for block in blocks]
        )
        return Table.array(columns, common, sparse_class)

    def _sparsified(self, step: Step, block: Table) -> Table:
        operation = operations.Sparsifier(len(block.columns))
        return block._replace(columns=self._circuit.add(step, operation, block.columns))

    # Steps that make one array of their input, and compute in its type.

    def _computed(self, step: Step, operation: StepOperation, table: Table, rule: str) -> Table:
        if rule == TypeRule.FLOATS and table.container is Container.POLARS:
            rule = "float64"
        node = self._circuit.type_node(rule, table.types if isinstance(rule, TypeRule) else ())
        columns = self._circuit.add(step, operation, table.columns, [node] * len(table.columns))
        return Table.array(columns, node, operation.sparse_result_class())

    def _scaler(self, step: Step, table: Table) -> Table:
        operation = Monotone(step.estimator, len(table.columns), table.sparse_class)
        return self._computed(step, operation, table, TypeRule.FLOATS)

    def _power(self, step: Step, table: Table) -> Table:
        power = step.estimator
        lowest = _LEAST_POSITIVE if power.method == "box-cox" else -np.inf
        operation = operations.Curve(power, len(table.columns), None, lowest, standardize=False)
        table = self._computed(step, operation, table, TypeRule.FLOATS)
        return self._scaler(step._replace(estimator=power._scaler), table) if power.standardize else table

    def _binarizer(self, step: Step, table: Table) -> Table:
        operation = operations.Binner(step.estimator, len(table.columns), table.sparse_class)
        return self._computed(step, operation, table, TypeRule.COMMON)

    def _discretizer(self, step: Step, table: Table) -> Table:
        discretizer = step.estimator
        operation = operations.Binner(discretizer, len(table.columns), encode="ordinal")
        rule = TypeRule.FLOATS if discretizer.dtype is None else np.dtype(discretizer.dtype).name
        bins = self._computed(step, operation, table, rule)
        if discretizer.encode == "ordinal":
            return bins
        hot = self._one_hot(step._replace(estimator=discretizer._encoder), bins)
        return Table.array(hot.columns, bins.types[0], hot.sparse_class)

    def _imputer(self, step: Step, table: Table) -> Table:
        imputer = step.estimator
        operation = operations.Imputer(imputer, len(table.columns), table.sparse_class)
        if imputer._fit_dtype.kind == "O":
            return self._computed(step, operation, table, "object")
        if imputer.strategy not in ("most_frequent", "constant"):
            return self._computed(step, operation, table, TypeRule.FLOATS)
        marks_integers = isinstance(imputer.missing_values, Real) and imputer.missing_values % 1 == 0
        # An array of integers would cut a fraction off what is filled in.
        refuses_integers = marks_integers and any(fill % 1 > 0 for fill in imputer.statistics_)
        rule = TypeRule.REFUSES_INTEGERS if refuses_integers else TypeRule.COMMON
        return self._computed(step, operation, table, rule)

    def _indicator(self, step: Step, table: Table) -> Table:
        operation = operations.Indicator(step.estimator, len(table.columns), table.sparse_class)
        flags = self._computed(step, operation, table, TypeRule.COMMON)
        return Table.array(flags.columns, self._circuit.type_node("bool"), flags.sparse_class)

    # The others.

    def _selector(self, step: Step, table: Table) -> Table:
        operation = operations.Selector(step.estimator, len(table.columns), table.sparse_class)
        keeps_frame = (
            table.container is Container.PANDAS
            and _configured_container(step.estimator) is not Container.ARRAY
        )
        if keeps_frame:  # It then checks nothing.
            return table.taken(np.flatnonzero(step.estimator.get_support()).tolist())
        columns = self._circuit.add(step, operation, table.columns)
        common = self._circuit.type_node(TypeRule.COMMON, table.types)
        return Table.array(columns, common, operation.sparse_result_class())

    def _function(self, step: Step, table: Table) -> Table:
        function = step.estimator
        if function.func not in (None, np.log1p) or function.kw_args:
            raise step.unfoldable("it calls another function than numpy.log1p")
        circuit = self._circuit
        width = len(table.columns)
        if function.validate:
            check = StepOperation(function, width, table.sparse_class, func=None, feature_names_out=None)
            table = self._computed(step, check, table, TypeRule.COMMON)
        if function.func is None or not width:
            return table
        # pandas applies it to each column in that column's type. Of a polars frame, NumPy makes one array.
        common = circuit.type_node(TypeRule.COMMON, table.types)
        container = Container.ARRAY if table.container is Container.POLARS else table.container
        own_types = table.types if container is table.container else [common] * width
        types = [
            circuit.type_node(TypeRule.UFUNC, [circuit.type_node(TypeRule.BY_COLUMN, [own, common])])
            for own in own_types
        ]
        settings = {"validate": False, "feature_names_out": None}
        operation = operations.Curve(function, width, table.sparse_class, lowest=-1.0, **settings)
        return Table(circuit.add(step, operation, table.columns, types), types, container, table.sparse_class)

    def _encoder(self, step: Step, table: Table) -> Table:
        self._refuse_misread_float32(step, table)
        operation = operations.Encoder(step.estimator, len(table.columns))
        return self._encoded(step, self._circuit.add(step, operation, table.columns))

    def _one_hot(self, step: Step, table: Table) -> Table:
        self._refuse_misread_float32(step, table)
        operation = operations.OneHotIndex(step.estimator, len(table.columns))
        indices = self._circuit.add(step, operation, table.columns)
        sparse_class = operation.sparse_result_class() if step.estimator.sparse_output else None
        values = np.array([ABSENT if sparse_class else 0.0, 1.0])
        owners = np.repeat(np.arange(len(indices)), operation.output_counts).tolist()
        columns = [
            [
                Wire(
                    wire.feature,
                    wire,
                    wire.modes,
                    is_raw=False,
                    is_discrete=True,
                    hot_index=output,
                    values=values,
                )
                for wire in indices[owner]
            ]
            for output, owner in enumerate(owners)
        ]
        return self._encoded(step, columns)._replace(sparse_class=sparse_class)

    def _refuse_misread_float32(self, step: Step, table: Table) -> None:
        """Under NumPy 1, an encoder takes 0.1 as a float32 for the label 0.1, and codes it as another."""
        for labels, node in zip(step.estimator.categories_, table.types, strict=True):
            if labels.dtype != FLOAT64:
                continue
            rounded = labels[labels.astype(FLOAT32) != labels][:1]
            if np.isin(rounded.astype(FLOAT32), rounded).any():
                self._circuit.type_node(TypeRule.REFUSES_FLOAT32, [node])

    def _encoded(self, step: Step, columns: list[Column]) -> Table:
        dtype = np.dtype(getattr(step.estimator, "dtype", np.float64))
        if dtype.kind not in "biuf":
            raise step.unfoldable(f"its results are of the type {dtype}")
        return Table.array(columns, self._circuit.type_node(dtype.name))


def _is_dropped(branch: object) -> bool:
    return isinstance(branch, str) and not is_passthrough(branch)


def _configured_container(estimator: Any) -> Container:
    return Container(_get_output_config("transform", estimator)["dense"])
