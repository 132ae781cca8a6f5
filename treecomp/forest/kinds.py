"""The kinds of split, of sum and of link function that a forest may have."""

from __future__ import annotations

from enum import IntEnum, StrEnum
from typing import Literal

Precision = Literal["float32", "float64"]

ZERO_BAND = float.fromhex("0x1.a95a5cp-117")  # LightGBM's kZeroThreshold: 1e-35 in float32.


class SplitKind(IntEnum):
    """When a row goes left. A missing value always takes the side given by `default_left`."""

    NUMERIC = 0  # x <= threshold; NaN is missing. A NaN threshold sends every number right.
    ZERO_MISSING = 1  # The same, and |x| <= ZERO_BAND is missing too.
    CATEGORICAL = 2  # x, truncated, is in the split's set; NaN is missing.
    COMBINATION = 3  # One of the answers of a combination of features is 0. See `combinations.py`.


# A kind of alternative alone: see `variants.py`. A row goes left if x exceeds an even number of a list of
# bounds. They ascend, but for a NaN at the start, which every number exceeds.
INTERVALS = 4
ALWAYS = -1  # In place of the index of a case.


class Summation(StrEnum):
    """How the leaves that a row reaches, added in tree order, make its raw score."""

    MARGIN_FIRST = "margin_first"  # base_margin + a + b
    MARGIN_LAST = "margin_last"  # (a + b) * sum_scale + base_margin
    # The same, but a range that starts after the first iteration gets no margin, unless that is -inf.
    BIAS_LAST = "bias_last"
    MEAN = "mean"  # (base_margin + a + b) / the number of iterations

    @property
    def adds_margin_last(self) -> bool:
        return self in (Summation.MARGIN_LAST, Summation.BIAS_LAST)


class Link(StrEnum):
    """How raw scores s become predictions. The arithmetic is that of the forest's `sum_precision`."""

    IDENTITY = "identity"
    SIGNED_SQUARE = "signed_square"  # sign(s) * s * s
    SIGMOID = "sigmoid"  # 1 / (1 + exp(-link_scale * s)); float32 caps the exponent at 88.7
    SOFTMAX = "softmax"  # The exponentials are summed in float64.
    EXP = "exp"
    WIDE_EXP = "wide_exp"  # Computed in float64, and then rounded.
    SOFTPLUS = "softplus"  # log1p(exp(s))
    ROUNDED_SOFTPLUS = "rounded_softplus"  # log(1 + exp(s)), in which the sum is rounded.
    ARGMAX = "argmax"  # One output: the index of the first maximum.
    HINGE = "hinge"  # 1 if s > 0, else 0
    SORT = "sort"  # Each row ascending.
    EXPECTILES = "expectiles"  # A running sum of softplus gaps.
    ISOLATION = "isolation"  # -2 ** -(s / link_scale). If the scale is 0, the ratio is 1.
    VARIANCE = "variance"  # The first output as it is, and exp(2 * s) of the others.
