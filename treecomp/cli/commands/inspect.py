"""`treecomp inspect`: what a model, a folder of models or an artifact holds."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from treecomp import load
from treecomp.artifact.container import is_artifact
from treecomp.artifact.stored_model import TargetCode
from treecomp.building.sources import files_by_name, holds_many_models
from treecomp.cache.sizes import format_size
from treecomp.calls.description import categories
from treecomp.cli.options import ModelPath
from treecomp.cli.printing import Facts, outdated_advice
from treecomp.errors import listed
from treecomp.forest import Forest
from treecomp.importers import import_forest, read_source
from treecomp.portable import members_of
from treecomp.targets import Target, shortfall

_MOST_LISTED = 12


def command(
    model: ModelPath,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every name, label and member.")
    ] = False,
) -> None:
    """Describe a model, and the code that an artifact carries. Nothing is compiled."""
    report = _describe(model)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        for label, text in _lines(report):
            print(f"{label:<11} {text}")
        if report.get("outdated"):
            print(outdated_advice(model))


def _describe(path: Path) -> Facts:
    if is_artifact(path):
        return _describe_artifact(path)
    if holds_many_models(path):
        files = files_by_name([path])
        return {"members": [{"name": name} | _describe(file) for name, file in files.items()]}
    return _describe_forest(import_forest(read_source(path))) | {"metadata": {}}


def _describe_artifact(path: Path) -> Facts:
    members = members_of(load(path))
    forests = [
        _describe_forest(stored.forest) | {"metadata": json.loads(stored.metadata)}
        for stored in members.stored
    ]
    all_code = [code for stored in members.stored for code in stored.code]
    targets = [_describe_target(target, all_code) for target in members.targets]
    code_facts = {"targets": targets, "outdated": members.is_outdated}
    if members.names is None:
        return forests[0] | code_facts
    named_forests = [{"name": name} | forest for name, forest in zip(members.names, forests, strict=True)]
    return {"members": named_forests} | code_facts


def _describe_forest(forest: Forest) -> Facts:
    return {
        "library": forest.schema.library,
        "pipeline": forest.schema.steps is not None,
        "objective": forest.objective,
        "link": forest.link,
        "precision": forest.sum_precision,
        "outputs": forest.output_count,
        "classes": forest.schema.classes,
        "iterations": forest.iteration_count,
        "trees": forest.tree_count,
        "splits": forest.split_count,
        "categorical_splits": int((~forest.is_numeric).sum()),
        "most_leaves": int(np.diff(forest.leaf_start).max(initial=0)),
        "most_depth": forest.depth,
        "linear_leaves": forest.is_linear,
        "features": forest.schema.feature_count,
        "used_features": len(forest.used_features),
        "feature_names": forest.schema.feature_names,
        "categories": categories(forest.schema),
        # All that can be said where "categories" is null, as the model does not show whose labels they are.
        "label_lists": [labels for labels in forest.schema.category_labels or () if labels],
    }


def _describe_target(target: Target, all_code: list[TargetCode]) -> Facts:
    target_code = [code for code in all_code if code.target == target]
    distinct_objects = {file.content for code in target_code for file in code.objects.values()}
    tree_code_bytes = sum(len(code.plan.tree_code()) for code in target_code)
    return {
        "name": target.name,
        "fingerprint": target.fingerprint,
        **target.to_json(),
        "runs_here": target.runs_on(Target.host()),
        "needs": shortfall(target, Target.host()),
        "code_bytes": sum(map(len, distinct_objects)) + tree_code_bytes,
        "table_bytes": sum(code.plan.tables.size for code in target_code),
        "shapes": [config.to_json() for config in dict.fromkeys(code.plan.config for code in target_code)],
    }


def _lines(report: Facts) -> Iterator[tuple[str, str]]:
    """Yield the label and text of each line of the report. An ensemble's members are summed up."""
    models = report.get("members", [report])

    def value_range(key: str) -> str:
        least = min(model[key] for model in models)
        most = max(model[key] for model in models)
        return f"{most:,}" if least == most else f"{least:,} to {most:,}"

    def total(key: str) -> str:
        return f"{sum(model[key] for model in models):,}"

    if "members" in report:
        member_names = [model["name"] for model in models]
        yield "members", f"{len(models):,}: {listed(member_names, str, most=_MOST_LISTED)}"
    metadata = [json.dumps(model["metadata"], ensure_ascii=False) for model in models if model["metadata"]]
    if metadata:
        yield "metadata", listed(dict.fromkeys(metadata), str, most=_MOST_LISTED)
    for key in ("library", "objective", "link", "precision"):
        yield key, listed(sorted({model[key] or "custom" for model in models}), str)
    if any(model["pipeline"] for model in models):
        yield "pipeline", "its steps are folded into the splits"
    yield "outputs", value_range("outputs")
    for classes in dict.fromkeys(model["classes"] for model in models if model["classes"]):
        yield "classes", listed(classes, str, most=_MOST_LISTED)
    yield "iterations", value_range("iterations")
    tree_sizes = f"at most {value_range('most_leaves')} leaves and depth {value_range('most_depth')}"
    if any(model["linear_leaves"] for model in models):
        tree_sizes += ", with linear leaves"
    yield "trees", f"{total('trees')}; {tree_sizes}"
    yield "splits", f"{total('splits')}, of which {total('categorical_splits')} categorical"
    yield "features", f"{value_range('features')}, of which {value_range('used_features')} used"
    names = list(dict.fromkeys(name for model in models for name in model["feature_names"] or ()))
    yield "names", listed(names, str, most=_MOST_LISTED) or "none: columns go by position"
    for target in report.get("targets", []):
        yield "target", f"{target['name']}: {'; '.join(_target_clauses(target))}"


def _target_clauses(target: Facts) -> Iterator[str]:
    yield "runs here" if target["runs_here"] else f"does not run here, as it needs {target['needs']}"
    configs = target["shapes"]
    if configs:
        yield f"{format_size(target['code_bytes'])} of code, {format_size(target['table_bytes'])} of tables"
    else:  # All its code is from an earlier release.
        yield "compiled again when needed"
    if any(config["task"] == "explain" for config in configs):
        yield "explains"
