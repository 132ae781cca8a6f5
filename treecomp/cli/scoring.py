"""What `treecomp predict` writes for a row: the method that its options choose, and the columns' names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from treecomp.ensemble import Ensemble
from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.inputs import Matching, Unseen
from treecomp.inputs.names import is_numbered
from treecomp.model import Model
from treecomp.portable import members_of

_USUAL_QUANTILES = (0.1, 0.5, 0.9)


class Output(StrEnum):
    PREDICTIONS = "predictions"
    LEAVES = "leaves"
    SHAP = "shap"


class Combine(StrEnum):
    MEAN = "mean"
    SUM = "sum"
    STD = "std"
    QUANTILES = "quantiles"


@dataclass(frozen=True, slots=True, kw_only=True)
class Scoring:
    """The command's options. Those that conflict are refused at once, before a model is compiled."""

    output: Output
    raw_score: bool
    combine: Combine | None
    quantiles: Sequence[float]
    route: str | None
    default: str | None
    columns: Matching
    unseen: Unseen
    n_jobs: int | None

    def __post_init__(self) -> None:
        remedy = "Leave one of them out."
        if self.output is not Output.PREDICTIONS:
            if self.raw_score:
                raise InputError(f"--raw-score does not apply to --output {self.output}. {remedy}")
            if self.route is not None:
                raise InputError(f"--route does not apply to --output {self.output}. {remedy}")
        if self.output is Output.SHAP and self.combine not in (None, Combine.MEAN):
            raise InputError(f"--output shap explains the mean, and not --combine {self.combine}. {remedy}")
        if self.route is not None and self.combine:
            raise InputError(f"--route gives each row to one member, and --combine to all. {remedy}")
        if self.default is not None and self.route is None:
            raise InputError("--default is for the unknown keys of --route. Add --route COLUMN.")
        if self.quantiles and self.combine is not Combine.QUANTILES:
            raise InputError("--quantile is for --combine quantiles. Give that too, or leave it out.")
        for quantile in self.quantiles:
            if not 0 <= quantile <= 1:
                raise InputError(f"--quantile {quantile:g} is not from 0 to 1. The median is 0.5.")
            if self.quantiles.count(quantile) > 1:
                raise InputError(f"--quantile {quantile:g} is given twice. Give each one once.")

    def check_model(self, model: Model | Ensemble) -> None:
        if isinstance(model, Ensemble):
            if self.output is Output.LEAVES:
                raise InputError(
                    "--output leaves is for one model, and this is an ensemble. Give one member's file."
                )
        elif self.combine or self.route is not None:
            option = "--combine" if self.combine else "--route"
            raise InputError(f"{option} is for an ensemble, and this is one model. Leave it out.")

    def score(self, model: Model | Ensemble, rows: Any, keys: Array | None) -> Array:
        """With --route, `keys` has the name of each row's member, or None for a row that gets NaN."""
        options: dict[str, Any] = {"columns": self.columns, "unseen": self.unseen, "n_jobs": self.n_jobs}
        if self.output is Output.SHAP:
            return np.asarray(model.explain(rows, **options))
        if isinstance(model, Model):
            if self.output is Output.LEAVES:
                return model.predict_leaves(rows, **options)
            return np.asarray(model.predict(rows, raw_score=self.raw_score, **options))
        options["raw_score"] = self.raw_score
        if keys is not None:
            return model.predict_routed(rows, keys, default=math.nan, **options)
        match self.combine:
            case Combine.MEAN:
                return model.predict_mean(rows, **options)
            case Combine.SUM:
                return model.predict_sum(rows, **options)
            case Combine.STD:
                return model.predict_std(rows, **options)
            case Combine.QUANTILES:
                return model.predict_quantiles(rows, self.quantiles or _USUAL_QUANTILES, **options)
            case None:
                return model.predict(rows, **options)

    def result_names(self, model: Model | Ensemble, rows: Any, row_shape: tuple[int, ...]) -> list[str]:
        """The names of the output's columns. `row_shape` is the shape of one row's results."""
        if self.output is Output.LEAVES:
            tree_count = row_shape[0] if row_shape else 1
            return [f"tree_{tree}" for tree in range(tree_count)]
        if self.output is Output.SHAP:
            return self._shap_names(model, rows, row_shape)
        result = "raw_score" if self.raw_score else "prediction"
        if self.combine is Combine.QUANTILES:
            stems = [f"{result}_q{quantile}" for quantile in self.quantiles or _USUAL_QUANTILES]
        elif isinstance(model, Ensemble) and self.combine is None and self.route is None:
            stems = [str(member) for member in model.names]
        else:
            return _numbered(f"{result}_std" if self.combine is Combine.STD else result, row_shape)
        return [name for stem in stems for name in _numbered(stem, row_shape[1:])]

    def _shap_names(self, model: Model | Ensemble, rows: Any, row_shape: tuple[int, ...]) -> list[str]:
        features = self._explained_features(model, rows)
        terms = [*features, "(bias)" if "bias" in features else "bias"]
        output_count = math.prod(row_shape) // len(terms)  # Whether or not the outputs have an axis.
        prefixes = _numbered("shap", (output_count,)) if output_count > 1 else ["shap"]
        if isinstance(model, Ensemble):  # Its outputs are on the last axis.
            return [f"{prefix}_{term}" for term in terms for prefix in prefixes]
        return [f"{prefix}_{term}" for prefix in prefixes for term in terms]

    def _explained_features(self, model: Model | Ensemble, rows: Any) -> Sequence[str]:
        schemas = members_of(model).schemas
        generated = [f"f{feature}" for feature in range(schemas[0].feature_count)]
        if len({schema.feature_names for schema in schemas}) == 1:
            return schemas[0].feature_names or generated
        column_names = rows.dtype.names if isinstance(rows, np.ndarray) else rows.names
        if self.columns == "position" or not column_names or is_numbered(column_names):
            return generated  # The members have different names for one position.
        return model.feature_names or list(column_names)


def _numbered(name: str, shape: tuple[int, ...]) -> list[str]:
    """The name itself for a scalar, and `name_0`, `name_1` and so on for a vector."""
    return [f"{name}_{number}" for number in range(shape[0])] if shape else [name]
