"""Choose nodes by their Ray labels.

A selector maps a label's key to a condition on its value: "a", "!a", "in(a,b)" or "!in(a,b)".
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import chain

import ray

from treecomp.errors import InputError

NodeLabels = Mapping[str, str]


def checked_selector(labels: NodeLabels | None) -> dict[str, str]:
    """Return a user's `labels` argument in a form that Ray's scheduler reads as it is meant."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or not all(isinstance(text, str) for text in chain(*labels.items())):
        raise InputError(f"labels must be a dict of text, such as {{'pool': 'cpu'}}, not {labels!r}.")
    # Ray's check lets "in(a, b)" and "(a,b)" pass, but its scheduler then seeks " b" and "(a,b)".
    selector = {key: re.sub(r"\s*([(,)])\s*", r"\1", condition) for key, condition in labels.items()}
    if any(condition.startswith(("(", "!(")) for condition in selector.values()):
        raise InputError(f"The labels {selector} have a list without `in`. Write 'in(a,b)' or '!in(a,b)'.")
    try:
        ray.remote(label_selector=selector)(lambda: None)  # Ray checks the syntax, and starts nothing.
    except ValueError as error:
        raise InputError(f"Ray refuses the labels {selector}: {error}") from None
    return selector


def matches(node_labels: NodeLabels, selector: NodeLabels) -> bool:
    """Apply Ray's rule, which it does not export. A node that lacks a label passes a negated condition."""
    return all(_satisfies(node_labels.get(key), condition) for key, condition in selector.items())


def _satisfies(value: str | None, condition: str) -> bool:
    if condition.startswith("!"):
        return not _satisfies(value, condition.removeprefix("!"))
    listing = re.fullmatch(r"in\((.*)\)", condition)
    return value in listing[1].split(",") if listing else value == condition
