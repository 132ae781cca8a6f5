"""Run the variant of each folded Pipeline that suits the types of the input. See `forest/variants.py`.

A variant is an ordinary model, so whatever runs models needs to know nothing of types. One *runner*, such as
a `Scorer`, is kept for each choice of variants.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from treecomp.compiler import Task
from treecomp.errors import InputError, RefusedValueError, listed
from treecomp.forest import Array, Schema
from treecomp.forest.number_types import FLOAT64, INT64, ColumnTypes, DType, all_types, unfollowed_node
from treecomp.inputs import Matching, Unseen, rereadable
from treecomp.inputs.column_types import PYTHON_NUMBERS, InputTypes, distinct_types, numpy_type, types_of
from treecomp.inputs.kinds.recognition import InputKind
from treecomp.inputs.names import match_columns, with_names_for_keys
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.arguments import CallOptions
from treecomp.runtime.members import Members
from treecomp.runtime.refusals import describe_refusal
from treecomp.runtime.scorer import Opened, Scorer
from treecomp.runtime.shap_kinds import ShapValues
from treecomp.runtime.small_calls.python_entry import decline

Runner = TypeVar("Runner")
Result = TypeVar("Result")

_MOST_INPUT_TYPES = 256
_MOST_RUNNERS = 32
_SINGLE_VALUES = frozenset({float, int, str, bool, type(None)})


class Variants(Generic[Runner]):
    def __init__(self, members: Members, make_runner: Callable[[Members], Runner]) -> None:
        self._members = members
        self._make_runner = make_runner
        self._usual = members, make_runner(members)
        schemas = [schema for schema in members.schemas if schema.steps]
        self._has_pipelines = bool(schemas)
        names = schemas[0].feature_names if schemas else None
        self._first_name = names and names[schemas[0].column_owners[0]]
        self._by_input = BoundedCache(_MOST_INPUT_TYPES, self._choose)
        self._by_cases = BoundedCache(_MOST_RUNNERS, self._make)
        # By the class of a dtype: whether a column of that type is the same to every step as one of float64.
        self._is_like_float64: dict[type, bool] = {}

    def run(
        self,
        method: Callable[..., Result],
        X: Any,
        columns: Matching,
        unseen: Unseen,
        *arguments: Any,
        keys: Any = None,
    ) -> Result:
        """Return `method(runner, X, *arguments)`. `keys` are those of routing. It is one row's hot path."""
        members, runner = self._usual
        if self._has_pipelines:
            is_request = type(X) is dict and type(X.get(self._first_name, ())) in _SINGLE_VALUES
            if not (is_request or self._has_only_wide_types(X)):
                X = rereadable(X)
                members, runner = self._by_input[
                    types_of(X), columns, keys if isinstance(keys, str) else None
                ]
        try:
            return method(runner, X, *arguments)
        except RefusedValueError as error:
            raise describe_refusal(members, X, columns, unseen) or error from None

    def _has_only_wide_types(self, X: Any) -> bool:
        dtypes = distinct_types(X)
        if dtypes is None:
            return False
        for dtype in dtypes:
            is_wide = self._is_like_float64.get(type(dtype))
            if is_wide is None:
                is_wide = self._is_like_float64[type(dtype)] = self._changes_nothing(numpy_type(dtype))
            if not is_wide:
                return False
        return True

    def _changes_nothing(self, dtype: DType) -> bool:
        """Tell whether no step computes otherwise if any of its columns have this type."""
        if dtype != INT64:
            return dtype == FLOAT64 or dtype.kind == "O"
        try:
            return self._by_input[InputTypes((INT64,)), "position", None] is self._usual
        except InputError:
            return False

    def _choose(self, key: tuple[InputTypes, Matching, str | None]) -> tuple[Members, Runner]:
        schemas = self._members.schemas
        cases_of = {schema: _cases(schema, *key) for schema in dict.fromkeys(schemas)}
        cases = tuple(map(cases_of.__getitem__, schemas))
        return self._by_cases[cases] if any(cases) else self._usual

    @in_default_float_mode
    def _make(self, cases: tuple[tuple[int, ...], ...]) -> tuple[Members, Runner]:
        selectors = [each.variant(own) for each, own in zip(self._members.selectors, cases, strict=True)]
        members = Members(selectors, self._members.names)
        return members, self._make_runner(members)


def _cases(schema: Schema, types: InputTypes, columns: Matching, key_column: str | None) -> tuple[int, ...]:
    """Return the model's cases that hold for input of those types."""
    if schema.steps is None or types == PYTHON_NUMBERS:
        return ()
    try:
        column_types = ColumnTypes(_by_feature(schema, types, columns, key_column), types.is_arrow)
    except InputError:  # The call will say what is wrong, unless this member gets no row.
        return ()
    nodes = schema.steps.type_nodes
    found = all_types(nodes, column_types)
    if node := unfollowed_node(nodes, column_types):
        given = sorted({str(found[operand]) for operand in node.operands})
        raise InputError(
            f"A step of the Pipeline would get numbers of the type {listed(given, str)}, and compute in a "
            "way that a compiled model does not follow. Convert the numeric columns to float64, or use "
            "treecomp.sklearn.compile."
        )
    cases = schema.steps.cases_for(found)
    if cases and types.kind is InputKind.SEQUENCE:
        raise InputError(
            "The data is a list of integers, which the Pipeline's model rounds or not by how its steps "
            "convert a list. Pass an array, of the type that you mean."
        )
    return cases


def _by_feature(
    schema: Schema, types: InputTypes, columns: Matching, key_column: str | None
) -> tuple[DType, ...]:
    if types.names is None:
        return types.dtypes * schema.feature_count
    dtypes, names = types.dtypes, types.names
    if key_column in names and (columns == "position" or schema.feature_names is None):
        key = names.index(key_column)
        dtypes, names = dtypes[:key] + dtypes[key + 1 :], names[:key] + names[key + 1 :]
    if types.kind is InputKind.MAPPING and columns == "name":
        schema = with_names_for_keys(schema, names)
    return tuple(dtypes[position] for position in match_columns(names, schema, columns))


class VariantScorer:
    """Acts as the `Scorer` of a folded Pipeline."""

    raw_entry = final_entry = staticmethod(decline)  # An entry takes arrays of either type of float.

    def __init__(self, members: Members) -> None:
        self._variants = Variants(members, lambda chosen: Scorer(chosen.selectors[0]))

    def predict(
        self,
        X: Any,
        raw: bool,
        start: int,
        count: int | None,
        columns: Matching,
        unseen: Unseen,
        n_jobs: int | None,
    ) -> Array:
        return self._variants.run(
            Scorer.predict, X, columns, unseen, raw, start, count, columns, unseen, n_jobs
        )

    def run(
        self, task: Task, X: Any, start: int, count: int | None, options: CallOptions, base_margin: Any = None
    ) -> Array:
        def run_task(scorer: Scorer, rows: Any) -> Array:
            return scorer.run(task, rows, start, count, options, base_margin)

        return self._variants.run(run_task, X, options.columns, options.unseen)

    def explain(
        self,
        kind: ShapValues,
        X: Any,
        start: int,
        count: int | None,
        options: CallOptions,
        base_margin: Any = None,
    ) -> Array:
        def explain(scorer: Scorer, rows: Any) -> Array:
            return scorer.explain(kind, rows, start, count, options, base_margin)

        return self._variants.run(explain, X, options.columns, options.unseen)

    def open(self, task: Task, X: Any, options: CallOptions) -> Opened:
        def open_rows(scorer: Scorer, rows: Any) -> Opened:
            return scorer.open(task, rows, options)

        return self._variants.run(open_rows, X, options.columns, options.unseen)


def scorer_of(members: Members) -> Scorer | VariantScorer:
    """Return what runs a single model."""
    (selector,) = members.selectors
    return VariantScorer(members) if selector.stored.schema.steps else Scorer(selector)
