"""Where releases of XGBoost score the same trees differently. `objectives` has their other differences."""

from __future__ import annotations

from treecomp.forest import Summation
from treecomp.importers.xgboost.sections import Version


def summation_of(release: Version, *, is_dart: bool) -> Summation:
    """Return the order of a sum. Early releases added the margin last, which moves the last bits."""
    first_with_margin_first = (1, 4) if is_dart else (1, 3)
    return Summation.MARGIN_LAST if release < first_with_margin_first else Summation.MARGIN_FIRST


def rounds_dart_in_place(release: Version) -> bool:
    """Tell whether its `inplace_predict` scores each DART tree as a model, and takes the margin off again."""
    return release < (3, 3)


def takes_large_categories_as_missing(release: Version) -> bool:
    """Tell whether a negative category, or one past the last word of a split's bitset, goes as NaN does."""
    return (1, 6) <= release < (1, 7, 3)
