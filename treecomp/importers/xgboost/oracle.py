"""A model file in the installed XGBoost.

A file answers as the release that saved it, and the installed release may need help to do so:

- From 3.1 it cannot load the legacy binary format, so it gets the same trees as JSON.
- Where it would make another margin of the base score, it gets treecomp's as each row's `base_margin`.
- Where it would add the margin first, it sums the trees from zero, and the margin is added here.
- Where it would sort quantiles, its raw scores stand for the predictions.

XGBoost always walks the trees and sums them. `assistance` tells the user of the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from treecomp.forest import Array, Forest, Link
from treecomp.importers import documents, ubjson
from treecomp.importers.family import Oracle
from treecomp.importers.fields import Fields
from treecomp.importers.wrappers import installed_release
from treecomp.importers.xgboost import legacy, model, objectives, rewriting
from treecomp.importers.xgboost.nodes import ARRAY_KEYS
from treecomp.importers.xgboost.releases import (
    rounds_dart_in_place,
    summation_of,
    takes_large_categories_as_missing,
)
from treecomp.importers.xgboost.sections import Version
from treecomp.importers.xgboost.wrapper_files import predicts_in_place, wrapper_settings
from treecomp.process.libraries import is_sparse

_CONVERTED = "This XGBoost cannot load the legacy binary file, so it got treecomp's reading of it as JSON."
_MARGIN_GIVEN = "The release that saved the file read base_score otherwise, so treecomp gave the margin."
_MARGIN_ADDED = (
    "The release that saved the file added the margin last, so treecomp added it to XGBoost's sum."
)

_NOT_SORTED = "The release that saved the file did not sort quantiles, so its predictions are the raw scores."


class XgboostOracle(Oracle):
    caveat = "If another release of XGBoost saved this file, verify with that: they differ."

    def __init__(self, xgboost: Any, data: bytes, forest: Forest) -> None:
        self._xgboost = xgboost
        self._installed = installed_release("xgboost")
        self._forest = forest
        self._missing = np.nan if forest.schema.missing_value is None else forest.schema.missing_value
        # Up to 3.1, trees with vector leaves were saved without covers.
        has_old_vector_leaves = forest.leaf_width > 1 and not len(forest.leaf_cover)
        if has_old_vector_leaves and self._installed >= (3, 2):  # It would crash, not raise.
            raise ValueError(
                "its vector leaves are in the form of XGBoost 3.1 and earlier. Verify with those"
            )

        document = _document(data)
        saved_by = tuple(document["version"])
        if self._installed < (1, 0) <= saved_by:  # It would misread the file, or crash.
            raise ValueError("a later release saved it. Verify with that")
        learner = document["learner"]
        self._check_categories(saved_by)
        self._in_place = self._needs_in_place(learner, saved_by)
        self._adds_margin = self._order_differs(learner)
        self._gives_margin = self._adds_margin or self._margin_differs(learner, saved_by)
        installed_link = objectives.link_of(forest.objective, self._installed)
        self._skips_sort = installed_link is Link.SORT and forest.link is not Link.SORT
        self.assistance: list[str] = []

        self._booster = self._load_legacy(data, learner) if legacy.is_legacy(data) else self._load_json(data)
        self._limit = self._tree_limit()
        self._link_booster = None
        if self._adds_margin:
            self._link_booster = self._load(rewriting.without_trees(learner))
            self.assistance.append(_MARGIN_ADDED)
        elif self._gives_margin:
            self.assistance.append(_MARGIN_GIVEN)
        if self._skips_sort:
            self.assistance.append(_NOT_SORTED)

    def predict(self, rows: Array, *, raw_score: bool) -> Array:
        raw_score = raw_score or self._skips_sort
        if not is_sparse(rows):  # Those are probes, which are finite.
            with np.errstate(over="ignore"):  # A DMatrix refuses infinities.
                rows = np.nan_to_num(rows.astype(np.float32), nan=np.nan)
        if not self._gives_margin:
            return self._ask(self._booster, rows, raw_score=raw_score)
        margins = np.tile(self._forest.base_margin.astype(np.float32), (rows.shape[0], 1))
        if not self._adds_margin:
            return self._ask(self._booster, rows, margins, raw_score=raw_score)
        sums = self._ask(self._booster, rows, np.zeros_like(margins), raw_score=True)
        scores: Array = sums + margins.reshape(sums.shape)
        return scores if raw_score else self._ask(self._link_booster, rows, scores, raw_score=False)

    def fastest_call(self, threads: int) -> Callable[[Array], object]:
        booster = self._booster.copy()  # The thread count belongs to the Booster, and not to a call.
        booster.set_param("nthread", threads)
        if self._installed < (1, 4):  # Until then, `inplace_predict` was absent or experimental.
            return partial(self._ask, booster, raw_score=False)
        return partial(booster.inplace_predict, missing=self._missing, validate_features=False, **self._limit)

    def _tree_limit(self) -> dict[str, Any]:
        """Return the option that makes XGBoost stop where the object that saved the file does."""
        forest = self._forest
        best = forest.best_iteration_count
        if best is None:  # Before 1.0, DART drops trees at random unless it is given a limit.
            return {"ntree_limit": forest.tree_count} if self._installed < (1, 0) else {}
        tree_count = int(forest.iteration_start[best])
        if self._installed < (1, 4):
            return {"ntree_limit": tree_count // forest.output_count}
        # XGBoost takes the parallel trees of an old file for iterations of their own.
        round_count = self._booster.num_boosted_rounds() * tree_count // max(1, forest.tree_count)
        return {"iteration_range": (0, round_count)}

    def _check_categories(self, saved_by: Version) -> None:
        releases_differ = len(set(map(takes_large_categories_as_missing, (saved_by, self._installed)))) > 1
        if releases_differ and not self._forest.is_numeric.all():
            raise ValueError("the release that saved it treats some categories otherwise. Verify with that")

    def _needs_in_place(self, learner: Fields, saved_by: Version) -> bool:
        """Tell whether a DART wrapper saved the file, whose last bits only `inplace_predict` gives."""
        settings = wrapper_settings(learner)
        if settings is None or learner["gradient_booster"]["name"] != "dart":
            return False
        is_needed = predicts_in_place(settings, saved_by) and rounds_dart_in_place(saved_by)
        if is_needed and not rounds_dart_in_place(self._installed):
            raise ValueError("the wrapper that saved it rounds DART's trees otherwise. Verify with that")
        return is_needed

    def _order_differs(self, learner: Fields) -> bool:
        is_dart = learner["gradient_booster"]["name"] == "dart"
        installed_order = summation_of(self._installed, is_dart=is_dart)
        if installed_order is self._forest.summation:
            return False
        if installed_order.adds_margin_last:
            raise ValueError("a later release saved it, which adds the margin first. Verify with that")
        return True

    def _margin_differs(self, learner: Fields, saved_by: Version) -> bool:
        objective = self._forest.objective
        saved_link = objectives.margin_link_of(objective, saved_by)
        if saved_link is not objectives.margin_link_of(objective, self._installed):
            return True
        base_score = learner["learner_model_param"]["base_score"]
        margin = objectives.base_margin(objective, base_score, self._forest.output_count, self._installed)
        return not np.array_equal(margin, self._forest.base_margin, equal_nan=True)

    def _load_legacy(self, data: bytes, learner: Fields) -> Any:
        if self._installed < (3, 1):
            with suppress(self._xgboost.core.XGBoostError):  # 2.1 and 3.0 refuse older files of reg:gamma.
                return self._load(bytearray(legacy.without_snapshot(data)))
        self.assistance.append(_CONVERTED)
        return self._load(rewriting.as_json(learner, keeps_base_score=not self._gives_margin))

    def _load_json(self, data: bytes) -> Any:
        """Load JSON or UBJSON."""
        if documents.starts_as_object(data):
            data = b"{" + data.strip()[1:].lstrip()  # XGBoost tells JSON by its first two bytes.
        return self._load(bytearray(data))

    def _load(self, data: bytearray) -> Any:
        return self._xgboost.Booster(model_file=data)

    def _ask(self, booster: Any, rows: Array, margins: Array | None = None, *, raw_score: bool) -> Array:
        options = {"validate_features": False, **(self._limit if booster is not self._link_booster else {})}
        if self._in_place:
            options["predict_type"] = "margin" if raw_score else "value"
            return np.asarray(
                booster.inplace_predict(rows, missing=self._missing, base_margin=margins, **options)
            )
        matrix = self._xgboost.DMatrix(rows, missing=self._missing)
        if margins is not None:
            matrix.set_base_margin(margins.ravel())
        return np.asarray(booster.predict(matrix, output_margin=raw_score, **options))


def _document(data: bytes) -> Fields:
    if legacy.is_legacy(data):
        return legacy.read_document(data)
    if ubjson.starts_as_object(data):
        return model.without_checkpoint(ubjson.read_object(data))
    return model.without_checkpoint(documents.read_object(data, ARRAY_KEYS))
