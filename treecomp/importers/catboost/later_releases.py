"""How to check a live object from a release that is newer than the tested ones."""

from __future__ import annotations

import sys
from typing import Any

from treecomp.importers.catboost.live import is_classifier
from treecomp.importers.later_releases import LaterReleases

_ATTRIBUTES = "_object _init_params _canonized_params _random_seed _tree_count"


def _predict(model: Any, rows: Any, raw_score: bool) -> Any:
    if raw_score:  # Not every class takes a type of prediction.
        return sys.modules["catboost"].CatBoost.predict(model, rows, "RawFormulaVal")
    return model.predict_proba(rows) if is_classifier(model) else model.predict(rows)


LATER_RELEASES = LaterReleases(
    newest_tested=(1, 2, 10), attributes=set(_ATTRIBUTES.split()), predict=_predict
)
