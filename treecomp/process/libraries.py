"""Recognise other libraries' objects without importing those libraries."""

from __future__ import annotations

import sys


def is_instance(value: object, module: str, class_name: str) -> bool:
    """An instance can only exist once its module is imported."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_arrow(value: object) -> bool:
    """Whether it offers its data through Arrow's PyCapsule interface."""
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "spmatrix") or is_instance(value, "scipy.sparse", "sparray")
