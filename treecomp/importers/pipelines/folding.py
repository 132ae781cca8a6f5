"""Make one `Forest` of a Pipeline's steps and the forest of its model."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn

from treecomp.forest import Schema
from treecomp.forest.steps import FoldedSteps
from treecomp.forest.variants import variant
from treecomp.importers.families import wrapper_rules_for
from treecomp.importers.parsing import import_forest
from treecomp.importers.pipelines.circuit import Circuit
from treecomp.importers.pipelines.input_rules import Cases, InputRules, accepted_cells
from treecomp.importers.pipelines.model_inputs import wire_model
from treecomp.importers.pipelines.splits import SplitFolder
from treecomp.importers.pipelines.structure import Step, first_reader
from treecomp.importers.pipelines.tracing import find_cells, send_cells
from treecomp.importers.pipelines.wiring import Container, Table, Wiring
from treecomp.importers.sklearn.attributes import feature_names
from treecomp.importers.sklearn.folded import to_bytes
from treecomp.importers.source import Source
from treecomp.importers.wrappers import not_fitted
from treecomp.process.float_mode import in_default_float_mode


@in_default_float_mode
def fold(steps: Sequence[Step], model: Step, source: Source, *, matches_exactly: bool = False) -> Source:
    """Return the model with the steps before it folded in. `source` is the model's own."""
    reader = first_reader(steps[0])
    if reader is None:
        Wiring.method_for(steps[0])  # It says so if the step is of a kind that cannot be folded.
        raise not_fitted(steps[0].estimator)
    names = feature_names(reader)
    circuit = Circuit(int(reader.n_features_in_))
    container = Container.PANDAS if names else Container.ARRAY
    table = Table([[wire] for wire in circuit.inputs], list(range(len(circuit.inputs))), container)
    with _quietly():
        table = Wiring(circuit).through(steps, table)
        forest = import_forest(_for_input(source, model.estimator, table))
        if forest.is_linear:
            raise model.unfoldable("its linear leaves read the values that the steps give")
        columns = wire_model(circuit, model, forest, table)
        cases = Cases()
        splits = SplitFolder(model, forest, columns, cases)
        with sklearn.config_context(transform_output="default"):
            cells = find_cells(circuit)
            refusals = send_cells(circuit, cells)
            if reordered := splits.reordered_cells(cells, accepted_cells(cells, refusals)):
                cells = [reordered.get(feature, each) for feature, each in enumerate(cells)]
                refusals = send_cells(circuit, cells)
        rules = InputRules(model, forest, columns, cells, refusals, cases)
        arrays: dict[str, Any] = splits.arrays(cells, rules.accepted_cells) | rules.refusal_arrays()

    read_features = {lane.source.feature for stage in circuit.stages for lane in stage.lanes}
    folded_steps = FoldedSteps(
        label_rules=rules.label_rules,
        dropped_features=tuple(sorted(set(range(len(cells))) - read_features)),
        type_nodes=tuple(circuit.type_nodes),
        cases=tuple(cases),
        matches_exactly=matches_exactly,
    )
    schema = Schema(
        library=forest.schema.library,
        feature_count=len(cells),
        feature_names=tuple(names) if names else None,
        category_labels=rules.labels if any(rules.labels) else None,
        categorical_features=tuple(feature for feature, rule in enumerate(rules.label_rules) if rule),
        reads_float64=True,
        classes=forest.schema.classes,
        steps=folded_steps,
    )
    folded = replace(forest, schema=schema, input_precision="float64", flushes_zeros=False, **arrays)
    return Source(to_bytes(variant(folded, ())), f"Pipeline with {source.name}")


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the warnings about unseen labels and extreme numbers, which the steps are given on purpose."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _for_input(source: Source, estimator: Any, table: Table) -> Source:
    """Return the model with the arithmetic that it has for such a table."""
    rules = wrapper_rules_for(estimator)
    options = rules and rules.fallback_options(estimator)
    if rules and options and table.sparse_class and rules.takes_fallback(table.sparse_class((1, 1))):
        return replace(source, options=source.options | options)
    return source
