"""What an XGBoost objective does before the trees (the base margin) and after them (the link)."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Link
from treecomp.importers.columns import numbers
from treecomp.importers.fields import refuse_unknown
from treecomp.importers.xgboost.sections import Version

_LOSSES = ("linear", "squarederror", "squaredlogerror", "pseudohubererror", "absoluteerror")
_LINKS = {
    **dict.fromkeys((f"reg:{loss}" for loss in _LOSSES), Link.IDENTITY),
    **dict.fromkeys(("binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map"), Link.IDENTITY),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), Link.SIGMOID),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"), Link.EXP),
    "survival:aft": Link.WIDE_EXP,
    "multi:softprob": Link.SOFTMAX,
    "multi:softmax": Link.ARGMAX,
    "binary:hinge": Link.HINGE,
    "reg:quantileerror": Link.SORT,
    "reg:expectileerror": Link.EXPECTILES,
}
_EPSILON = np.float32(1e-6)  # XGBoost's kRtEps.


def link_of(objective: str, saved_by: Version) -> Link:
    refuse_unknown([objective], _LINKS, "objective")
    link = _LINKS[objective]
    if link is Link.SORT and saved_by < (3, 4):  # Earlier releases let quantiles cross.
        return Link.IDENTITY
    return link


def margin_link_of(objective: str, saved_by: Version) -> Link:
    """Return the link that makes `base_score` of the margin. It is usually that of the predictions."""
    if saved_by < (1, 0):  # These stored the margin itself.
        return Link.IDENTITY
    if objective == "binary:logitraw" and saved_by < (1, 3, 1):
        return Link.SIGMOID
    link = link_of(objective, saved_by)
    return Link.IDENTITY if link is Link.SORT else link


def base_margin(objective: str, base_score: str, output_count: int, saved_by: Version) -> Array:
    """Take `base_score` back through the link, in float32 and step by step as `ProbToMargin` does."""
    # It is one number, or from 3.1 a list in brackets.
    score = numbers(base_score.strip("[] ").encode(errors="replace"), "base_score", np.float32)
    require(len(score) in (1, output_count), f"it has {output_count} outputs and {len(score)} base scores")
    score = np.resize(score, output_count)
    with np.errstate(all="ignore"):
        match margin_link_of(objective, saved_by):
            case Link.SIGMOID:
                require(((score >= 0) & (score <= 1)).all(), "its base_score is not a probability")
                if saved_by >= (3, 2):
                    score = score.clip(_EPSILON, 1 - _EPSILON)
                return -_libm("logf", 1 / score - 1)
            case Link.EXP | Link.WIDE_EXP:
                require((score >= 0).all(), "its base_score has no logarithm")
                return _libm("logf", score)
            case Link.EXPECTILES:
                # Each margin after the first is the inverse softplus of the gap to the expectile before.
                gap = np.maximum(np.diff(score) - _EPSILON, _EPSILON)
                gap_margin = gap + _libm("logf", -_libm("expm1f", -gap))
                return np.concatenate([score[:1], gap_margin])
    return score


def _libm(name: str, values: Array) -> Array:
    """Call the C library, as XGBoost does: NumPy's own functions round differently."""
    function = _c_function(name)
    return np.array([function(value) for value in values.tolist()], np.float32)


@cache
def _c_function(name: str) -> Any:
    # On macOS it is None, which opens the process itself.
    library_name = {"linux": "libm.so.6", "win32": "ucrtbase"}.get(sys.platform)
    library = ctypes.CDLL(library_name)
    return ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, library))
