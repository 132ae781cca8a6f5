"""How to check a live object from a release that is newer than the tested ones."""

from __future__ import annotations

import sys
from typing import Any

from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.xgboost.wrappers import XgboostWrappers

_WRAPPERS = XgboostWrappers()
_ATTRIBUTES = """
    handle
    _Booster booster objective missing n_classes_ enable_categorical feature_types n_jobs verbosity
"""


def _predict(model: Any, rows: Any, raw_score: bool) -> Any:
    xgboost = sys.modules["xgboost"]
    if not _WRAPPERS.is_wrapper(model):
        return model.predict(xgboost.DMatrix(rows), output_margin=raw_score, validate_features=False)
    # A model of multi:softmax gives the class, and a classifier has raw scores only in its base class.
    if _WRAPPERS.is_classifier(model) and (raw_score or model.objective == "multi:softmax"):
        return xgboost.XGBModel.predict(model, rows, output_margin=raw_score, validate_features=False)
    options = {"output_margin": True} if raw_score else {}
    return getattr(model, _WRAPPERS.compiled_method(model))(rows, validate_features=False, **options)


LATER_RELEASES = LaterReleases(
    newest_tested=(3, 4, 1),
    attributes=set(_ATTRIBUTES.split()),
    predict=_predict,
    parts=lambda model: [model.get_booster()] if _WRAPPERS.is_wrapper(model) else [],
)
