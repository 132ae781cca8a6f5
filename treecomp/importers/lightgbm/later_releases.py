"""How to check a live object from a release that is newer than the tested ones."""

from __future__ import annotations

from typing import Any

from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.lightgbm.wrappers import LightgbmWrappers

_WRAPPERS = LightgbmWrappers()
_ATTRIBUTES = """
    _handle best_iteration pandas_categorical
    _Booster fitted_ _n_features _n_classes _le _objective _other_params _eval_at n_jobs
"""


def _predict(model: Any, rows: Any, raw_score: bool) -> Any:
    method = _WRAPPERS.compiled_method(model)
    return getattr(model, method)(rows, raw_score=raw_score)


LATER_RELEASES = LaterReleases(
    newest_tested=(4, 7, 0),
    attributes=set(_ATTRIBUTES.split()),
    predict=_predict,
    parts=lambda model: [model.booster_] if _WRAPPERS.is_wrapper(model) else [],
)
