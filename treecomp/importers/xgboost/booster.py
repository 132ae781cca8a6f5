"""Save an `xgboost.Booster` as UBJSON, which is quicker to write and to read than its JSON."""

from __future__ import annotations

import sys
from typing import Any

from treecomp.errors import UnsupportedModelError
from treecomp.importers.wrappers import Saved
from treecomp.importers.xgboost.releases import release_of

_CATEGORICAL_TYPES = {"c", "categorical"}


def save_booster(booster: Any) -> Saved:
    """No option limits the trees: `Booster.predict` uses them all, even after early stopping."""
    try:
        return bytes(booster.save_raw(raw_format="ubj")), {}
    except TypeError:  # Before 1.6 it takes no format.
        return _save_legacy(booster)


def _save_legacy(booster: Any) -> Saved:
    """The options hold what the Booster knows and the legacy binary format does not."""
    if _CATEGORICAL_TYPES.intersection(getattr(booster, "feature_types", None) or ()):
        raise UnsupportedModelError(
            "This Booster has categorical features, which XGBoost before 1.6 saves only as JSON. "
            "Call save_model('model.json') and compile that file."
        )
    options: dict[str, Any] = {"release": list(release_of(sys.modules["xgboost"]))}
    names = list(getattr(booster, "feature_names", None) or ())
    # Before 1.4, a Booster that was trained on an array makes up these names.
    if names != [f"f{number}" for number in range(len(names))]:
        options["feature_names"] = names
    return bytes(booster.save_raw()), options
