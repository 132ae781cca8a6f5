"""Where releases of XGBoost add up the same trees differently. `objectives` has their other differences."""

from __future__ import annotations

import re
from typing import Any

from treecomp.forest import Summation
from treecomp.importers.xgboost.sections import Version


def release_of(xgboost: Any) -> Version:
    """Return the three numbers of the imported library's version. 0.90 has only two."""
    numbers = [int(number) for number in re.findall(r"\d+", xgboost.__version__)]
    return tuple([*numbers, 0][:3])


def summation_of(release: Version, *, is_dart: bool) -> Summation:
    """Early releases summed the trees from zero and then added the margin, which moves the last bits."""
    first_with_margin_first = (1, 4) if is_dart else (1, 3)
    return Summation.MARGIN_LAST if release < first_with_margin_first else Summation.MARGIN_FIRST
