"""What a LightGBM objective does to raw scores, from its line in the model, such as "binary sigmoid:1"."""

from __future__ import annotations

import re
from typing import NamedTuple

from treecomp.errors import damaged, require
from treecomp.forest import Link
from treecomp.importers.fields import Fields, get, get_count, quoted, refuse_unknown

# With reg_sqrt these train on the label's square root, so their predictions are squared.
_TAKE_SQRT = ("regression", "regression_l1", "fair", "quantile", "mape")
_TAKE_SLOPE = ("binary", "multiclassova")
_LINKS = {
    **dict.fromkeys((*_TAKE_SQRT, "huber", "lambdarank", "rank_xendcg", "custom"), Link.IDENTITY),
    **dict.fromkeys((*_TAKE_SLOPE, "cross_entropy", "xentropy"), Link.SIGMOID),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), Link.EXP),
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), Link.SOFTPLUS),
    "multiclass": Link.SOFTMAX,
}
_DECIMAL = r"\+?(?=\.?\d)(\d{0,15})(?:\.(\d{0,20}))?(?:[eE]([+-]?[012]?\d\d?))?"


class Objective(NamedTuple):
    name: str
    link: Link
    link_scale: float


def read_objective(line: str, output_count: int, options: Fields, *, is_before_3_3: bool) -> Objective:
    name, *words = line.split() or ["custom"]
    refuse_unknown([name], _LINKS, "objective")
    settings = {}
    for word in words:
        key, _, value = word.partition(":")
        settings[key] = value
    known_settings = {"num_class"}

    link = _LINKS[name]
    if name in _TAKE_SQRT and "sqrt" in settings:
        known_settings.add("sqrt")
        link = Link.SIGNED_SQUARE
    if link is Link.SOFTPLUS and is_before_3_3:
        link = Link.ROUNDED_SOFTPLUS
    link_scale = 1.0
    if name in _TAKE_SLOPE:
        known_settings.add("sigmoid")
        link_scale = _slope(get(settings, "sigmoid", str), options)

    class_count = get_count(settings, "num_class") if name.startswith("multiclass") else 1
    outputs_agree = name == "custom" or class_count == output_count
    require(outputs_agree, f"its objective is for {class_count} outputs, not {output_count}")
    refuse_unknown(settings, known_settings, "objective setting")
    return Objective(name, link, link_scale)


def _slope(text: str, options: Fields) -> float:
    """Return the slope, of which the text keeps six digits. A live Booster's counts if it rounds to those."""
    saved_slope = parse_slope(text)
    if saved_slope is None:
        raise damaged(f"its sigmoid is {quoted(text)}, not a positive number")
    live_slope: float = options.get("sigmoid", 0)
    return live_slope if f"{live_slope:g}" == text else saved_slope


def parse_slope(text: str) -> float | None:
    """Return a positive number, or None if the text is not one.

    It is rounded as by LightGBM's `Common::Atof`, which takes the whole part, fraction and exponent in turn.
    """
    match = re.fullmatch(_DECIMAL, text, re.ASCII)
    if not match or float(text) == 0:
        return None
    whole, fraction, exponent = match.groups("")
    numerator = 0.0
    for digit in fraction:  # Beyond 15 digits, each step rounds.
        numerator = numerator * 10 + int(digit)
    mantissa = int(whole or 0) + numerator / 10.0 ** len(fraction)
    power = int(exponent or 0)
    scale = _power_of_ten(abs(power))
    return mantissa / scale if power < 0 else mantissa * scale


def _power_of_ten(power: int) -> float:
    """Multiply in Atof's steps, each of which can round."""
    product = 1.0
    for step, factor in ((50, 1e50), (8, 1e8), (1, 10.0)):
        step_count, power = divmod(power, step)
        for _ in range(step_count):
            product *= factor
    return product
