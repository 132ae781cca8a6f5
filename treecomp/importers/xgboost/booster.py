"""Save an `xgboost.Booster` as UBJSON, which is quicker to write and to read than its JSON."""

from __future__ import annotations

from typing import Any

from treecomp.errors import UnsupportedModelError
from treecomp.importers.wrappers import Saved, installed_release
from treecomp.importers.xgboost.wrapper_files import WRAPPER_ATTRIBUTE

_CATEGORICAL_TYPES = {"c", "categorical"}


def save_booster(booster: Any) -> Saved:
    """Save all the trees: `Booster.predict` uses them all, even after early stopping."""
    options: dict[str, Any] = {}
    try:
        data = bytes(booster.save_raw(raw_format="ubj"))
    except TypeError:  # Before 1.6 it takes no format.
        data, options = _save_legacy(booster)
    if booster.attr(WRAPPER_ATTRIBUTE) is not None:  # It was loaded from a wrapper's file, and ignores that.
        options["is_live"] = True
    return data, options


def _save_legacy(booster: Any) -> Saved:
    """Save the legacy binary format, with options for what the Booster knows and the format does not."""
    if _CATEGORICAL_TYPES.intersection(getattr(booster, "feature_types", None) or ()):
        raise UnsupportedModelError(
            "This Booster has categorical features, which XGBoost before 1.6 saves only as JSON. "
            "Call save_model('model.json') and compile that file."
        )
    options: dict[str, Any] = {"release": list(installed_release("xgboost"))}
    names = list(getattr(booster, "feature_names", None) or ())
    # Before 1.4, a Booster that was trained on an array makes up these names.
    if names != [f"f{index}" for index in range(len(names))]:
        options["feature_names"] = names
    return bytes(booster.save_raw()), options
