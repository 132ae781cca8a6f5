"""Recognise other libraries' objects without importing those libraries."""

from __future__ import annotations

import sys
from collections.abc import Iterable


def is_instance(value: object, module: str, class_name: str) -> bool:
    """Tell whether the value is of that class. An instance can only exist once its module is imported."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def class_among(value: object, class_names: Iterable[tuple[str, str]]) -> tuple[str, str] | None:
    """Return the first module and class name of which the value is an instance, or None."""
    return next((name for name in class_names if is_instance(value, *name)), None)


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "spmatrix") or is_instance(value, "scipy.sparse", "sparray")
