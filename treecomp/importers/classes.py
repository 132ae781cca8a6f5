"""A classifier's classes, as `Schema.classes` holds them."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.forest import Classes, Label
from treecomp.importers.fields import Fields, get


def as_python(label: Any) -> Any:
    """Return one of NumPy's numbers or strings as Python's own, and anything else as it is."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind in "biufU" else label


def classes_of(estimator: object) -> Classes | None:
    """Return a live estimator's classes, or None if it has none."""
    classes = getattr(estimator, "classes_", None)
    return None if classes is None else _frozen(classes)


def get_classes(fields: Fields, key: str = "classes") -> Classes | None:
    """Return the classes that JSON holds under the key, if any."""
    return _frozen(get(fields, key, list)) if fields.get(key) else None


def _frozen(classes: Any) -> Classes:
    """Return the classes as tuples. With several targets, each target has a list of classes."""
    return tuple(
        tuple(map(_label, each)) if isinstance(each, list | np.ndarray) else _label(each) for each in classes
    )


def _label(value: object) -> Label:
    """Return a class that JSON can hold. Any other, such as a date, becomes its text."""
    label = as_python(value)
    return label if isinstance(label, Label) else str(label)
