"""What the savers of several kinds of model read in the same way."""

from __future__ import annotations

from typing import Any

from treecomp.errors import UnsupportedModelError
from treecomp.forest import Link
from treecomp.importers.classes import classes_of
from treecomp.importers.sklearn.saved import Head
from treecomp.importers.wrappers import is_overridden

# By class in `sklearn._loss.link`: the link, and its scale.
_LINKS = {
    "IdentityLink": (Link.IDENTITY, 1.0),
    "LogLink": (Link.EXP, 1.0),
    "LogitLink": (Link.SIGMOID, 1.0),
    "HalfLogitLink": (Link.SIGMOID, 2.0),
    "MultinomialLogit": (Link.SOFTMAX, 1.0),
}


def head_of(estimator: Any, **fields: Any) -> Head:
    """Return a head with these fields, and those that every kind of model has alike."""
    return Head(
        feature_count=int(estimator.n_features_in_),
        feature_names=feature_names(estimator),
        classes=classes_of(estimator),
        **fields,
    )


def feature_names(estimator: Any) -> list[str] | None:
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else list(map(str, names))


def name_of(setting: object) -> str:
    """Name a loss or a criterion, which is given by its name or as an object."""
    return setting if isinstance(setting, str) else type(setting).__name__


def link_of(booster: Any) -> tuple[Link, float]:
    """Return the link and the scale with which a boosted model makes predictions of raw scores."""
    loss = booster._loss
    link_name = type(loss.link).__name__
    is_known = (
        link_name in _LINKS
        and not is_overridden(loss.link, "inverse", "sklearn")
        and not is_overridden(loss, "predict_proba", "sklearn")
    )
    if not is_known:
        raise UnsupportedModelError(
            f"This {type(booster).__name__} has the loss {type(loss).__name__} with the link {link_name}, "
            "which makes predictions by code that treecomp does not know. "
            "Fit it with one of scikit-learn's losses, or give your loss one of scikit-learn's links."
        )
    return _LINKS[link_name]
