"""An estimator's tags, from which meta-estimators learn what it is and what input it takes.

They are kept as plain dicts, which unpickle under any release. scikit-learn 1.6 changed them from a dict to
dataclasses, and later releases add fields.
"""

from __future__ import annotations

from dataclasses import asdict, is_dataclass
from typing import Any

from sklearn.base import BaseEstimator

SavedTags = dict[str, Any]


class MirroredTags:
    """Answers with the original's tags. It must precede scikit-learn's classes, which set tags too."""

    _saved_tags: SavedTags | None = None  # Older pickles have none.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        _restore_tags(tags, self._saved_tags or {})
        return tags

    def _more_tags(self) -> SavedTags:
        """Return the tags in the form that scikit-learn before 1.6 asks for."""
        return self._saved_tags or {"allow_nan": True}


def save_tags(estimator: Any) -> SavedTags:
    if hasattr(BaseEstimator, "__sklearn_tags__"):
        return asdict(estimator.__sklearn_tags__())
    return dict(estimator._get_tags())


def _restore_tags(tags: Any, saved: SavedTags) -> None:
    """Set those fields of a `Tags` that were saved."""
    for name, value in saved.items():
        if isinstance(value, dict):
            if is_dataclass(group := getattr(tags, name, None)):
                _restore_tags(group, value)
        elif hasattr(tags, name):
            setattr(tags, name, value)


def allows_nan(estimator: Any) -> bool:
    tags = save_tags(estimator)
    return bool(tags.get("input_tags", tags)["allow_nan"])
