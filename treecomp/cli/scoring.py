"""What `treecomp predict` writes for a row: the method that its options choose, and the columns' names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from treecomp.calls.result_names import file_column_names
from treecomp.calls.trainer_options import Options
from treecomp.datafiles import ReadOptions
from treecomp.ensemble import Ensemble
from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.runtime.background import Background

_USUAL_QUANTILES = (0.1, 0.5, 0.9)

Output = Literal["predictions", "leaves", "shap"]
Combine = Literal["mean", "sum", "std", "quantiles"]


@dataclass(frozen=True, slots=True)
class Scoring:
    """The command's options. Those that conflict are refused at once, before a model is compiled."""

    output: Output
    raw_score: bool
    combine: Combine | None
    quantiles: Sequence[float]
    default: str | None
    background: str | None
    reading: ReadOptions  # It has the options that both reading and scoring heed.

    def __post_init__(self) -> None:
        remedy = "Leave one of them out."
        if self.output != "predictions" and self.raw_score:
            raise InputError(f"--raw-score does not apply to --output {self.output}. {remedy}")
        if self.output == "leaves" and self.reading.route is not None:
            raise InputError(f"--route does not apply to --output leaves. {remedy}")
        if self.output != "shap" and self.background is not None:
            raise InputError("--background is for --output shap. Give that too, or leave it out.")
        if self.output == "shap" and self.combine not in (None, "mean"):
            raise InputError(f"--output shap explains the mean, and not --combine {self.combine}. {remedy}")
        if self.reading.route is not None and self.combine:
            raise InputError(f"--route gives each row to one member, and --combine to all. {remedy}")
        if self.default is not None and self.reading.route is None:
            raise InputError("--default is for the unknown keys of --route. Add --route COLUMN.")
        if self.quantiles and self.combine != "quantiles":
            raise InputError("--quantile is for --combine quantiles. Give that too, or leave it out.")
        for quantile in self.quantiles:
            if not 0 <= quantile <= 1:
                raise InputError(f"--quantile {quantile:g} is not from 0 to 1. The median is 0.5.")
            if self.quantiles.count(quantile) > 1:
                raise InputError(f"--quantile {quantile:g} is given twice. Give each one once.")

    def check_model(self, model: Model | Ensemble) -> None:
        if isinstance(model, Ensemble):
            if self.output == "leaves":
                raise InputError(
                    "--output leaves is for one model, and this is an ensemble. Give one member's file."
                )
        elif self.combine or self.reading.route is not None:
            option = "--combine" if self.combine else "--route"
            raise InputError(f"{option} is for an ensemble, and this is one model. Leave it out.")

    def score(
        self, model: Model | Ensemble, rows: Any, keys: Array | None, background: Background | None
    ) -> Array:
        """Return the rows' results. With --route, `keys` names each row's member, and None gives NaN."""
        method, options = self._call()
        if keys is not None:
            options |= {"keys": keys, "default": math.nan}
        if background is not None:
            options["background"] = background
        return np.asarray(getattr(model, method)(rows, **options))

    def result_names(self, model: Model | Ensemble, rows: Any, row_shape: tuple[int, ...]) -> list[str]:
        """Return the names of the output's columns. `row_shape` is the shape of one row's results."""
        columns = rows.dtype.names if isinstance(rows, np.ndarray) else rows.names
        return file_column_names(members_of(model), *self._call(), columns or (), row_shape)

    def _call(self) -> tuple[str, Options]:
        """Return the name of the method that scores the rows, and its options."""
        reading = self.reading
        options: Options = {"columns": reading.columns, "unseen": reading.unseen, "n_jobs": reading.n_jobs}
        if self.output == "leaves":
            return "predict_leaves", options
        if self.output == "shap":
            return "explain" if reading.route is None else "explain_routed", options
        options["raw_score"] = self.raw_score
        if self.combine == "quantiles":
            options["quantiles"] = self.quantiles or _USUAL_QUANTILES
        if self.combine:
            return f"predict_{self.combine}", options
        return "predict" if reading.route is None else "predict_routed", options
