"""Name the columns of a result, such as "prediction_north_2" for a member's class.

`treecomp predict` and Ray's `Predictor` label a result's axes alike, and spell the names differently.
Below, `options` are what the scoring `method` was given, `columns` are the names of the columns that it was
given, if those had any, and `row_shape` is the shape of one row's result.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from treecomp.calls.description import all_feature_names
from treecomp.calls.trainer_options import Options
from treecomp.errors import InputError
from treecomp.inputs.names import is_numbered
from treecomp.runtime.members import Members

_SHAP_METHODS = "explain", "explain_routed"

Shape = tuple[int, ...]
_Axis = Sequence[object]  # A label for each position along it.


def file_column_names(
    members: Members, method: str, options: Options, columns: Sequence[str], row_shape: Shape
) -> list[str]:
    """Return the names that `treecomp predict` writes, which start with the kind of result."""
    if method == "predict_leaves":
        return _joined([["tree"], range(math.prod(row_shape))])
    if method in _SHAP_METHODS:
        schema = members.schemas[0]
        features = _features_by_name(members, options, columns)
        if all(each.feature_names == schema.feature_names for each in members.schemas):
            features = schema.feature_names or ()  # These hold by position too.
        features = features or [
            f"f{feature}" for feature in range(max(each.feature_count for each in members.schemas))
        ]
        axes = _label_axes(members, method, options, features, row_shape)
        if members.names is None:
            return _joined([["shap"], *axes])
        return ["_".join(map(str, ("shap", *output, term))) for term, *output in itertools.product(*axes)]
    axes = _label_axes(members, method, options, (), row_shape)
    if method == "predict" and members.names is not None:
        return _joined(axes)
    result = "raw_score" if options["raw_score"] else "prediction"
    return _joined([[f"{result}_std" if method == "predict_std" else result], *axes])


def batch_column_names(
    output: str, members: Members, method: str, options: Options, columns: Sequence[str], row_shape: Shape
) -> list[str]:
    """Return the names that `Predictor` gives, which start with `output`."""
    features: _Axis = ()
    if method in _SHAP_METHODS and members.names is not None:
        columns = [name for name in columns if name != options.get("keys")]
        features = _features_by_name(members, options, columns) or columns or range(row_shape[0] - 1)
    names = _joined([[output], *_label_axes(members, method, options, features, row_shape)])
    if len(set(names)) < len(names):
        [(repeated, _)] = Counter(names).most_common(1)
        if method == "predict_quantiles":
            raise InputError(f"Two quantiles give the same column, {repeated!r}. Give each one once.")
        raise InputError("Two members' names give the same column, as 1 and '1' do. Rename one.")
    return names


def _label_axes(
    members: Members, method: str, options: Options, features: _Axis, row_shape: Shape
) -> list[_Axis]:
    """Return the labels along each axis of a row's result. Without `features`, SHAP values are numbered."""
    axes: list[_Axis] = [range(size) for size in row_shape]
    if features:
        terms = [*features, "(bias)" if "bias" in features else "bias"]
        output_count = math.prod(row_shape) // len(terms)  # LightGBM has no axis for the outputs.
        outputs = [range(output_count)] if output_count > 1 else []
        return [*outputs, terms] if members.names is None else [terms, *outputs]
    if method == "predict" and members.names is not None:
        axes[0] = members.names
    elif method == "predict_quantiles" and np.ndim(options["quantiles"]):
        axes[0] = [f"q{float(quantile)}" for quantile in options["quantiles"]]
    return axes


def _features_by_name(members: Members, options: Options, columns: Sequence[str]) -> Sequence[str]:
    """Return the features as `Ensemble.explain` lays them out, or none if the columns go by position."""
    features = all_feature_names(members.schemas)
    is_from_array = is_numbered(columns) and not (features and set(features) <= set(columns))
    return () if is_from_array or options.get("columns") == "position" else features or columns


def _joined(axes: Sequence[_Axis]) -> list[str]:
    return ["_".join(map(str, labels)) for labels in itertools.product(*axes)]
