"""The table of the libraries whose models treecomp reads."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from treecomp.forest import Forest, Schema
from treecomp.importers.family import DocumentFormat, Family
from treecomp.importers.fields import Fields
from treecomp.importers.wrappers import WrapperRules, installed_release
from treecomp.process.libraries import class_among
from treecomp.process.stack import on_large_stack


@functools.cache
@on_large_stack
def family_table() -> dict[str, Family]:
    """Return the families by `Schema.library`. If two claim a file or an object, the first has it.

    The folders are imported at first use, since an artifact or a cached file needs no parser.
    """
    from treecomp.importers import catboost, lightgbm, sklearn, xgboost

    families = (lightgbm.FAMILY, xgboost.FAMILY, catboost.FAMILY, sklearn.FAMILY)
    return {family.library: family for family in families}


def document_formats() -> list[DocumentFormat]:
    return [each for family in family_table().values() for each in family.document_formats]


def format_of_document(document: Fields) -> DocumentFormat | None:
    """Return the format of decoded JSON or UBJSON, or None if it is no family's model."""
    return next((candidate for candidate in document_formats() if candidate.matches(document)), None)


def family_of(value: object) -> Family | None:
    """Return the family of a live model or of its scikit-learn wrapper, or None for any other value."""
    for family in family_table().values():
        is_wrapper = family.wrappers is not None and family.wrappers.is_wrapper(value)
        if is_wrapper or class_among(value, family.model_classes):
            return family
    return None


def wrapper_rules_for(value: object) -> WrapperRules | None:
    """Return the rules for a family's scikit-learn wrapper, or None for any other value."""
    all_rules = (family.wrappers for family in family_table().values())
    return next((rules for rules in all_rules if rules and rules.is_wrapper(value)), None)


def untested_family_of(value: object) -> Family | None:
    """Return a live model's or wrapper's family, if its library is newer than the tested releases."""
    is_file = isinstance(value, str | bytes | os.PathLike)  # A cached one needs no family loaded.
    family = None if is_file else family_of(value)
    return family if family and _is_untested(family) else None


def has_untested_steps() -> bool:
    """Tell whether the library of Pipelines, which must be imported, is newer than the tested releases."""
    return _is_untested(family_table()["sklearn"])


def _is_untested(family: Family) -> bool:
    later = family.later_releases
    return later is not None and installed_release(family.library) > later.newest_tested


def is_training_data(value: object) -> bool:
    """Tell whether the value is a library's own container of rows, with neither a model nor raw values."""
    return any(class_among(value, family.training_data_classes) for family in family_table().values())


def models_in(value: object) -> list[object] | None:
    """Return the models in a library's own collection of them, or None for any other value."""
    for family in family_table().values():
        if class_name := class_among(value, family.collection_classes):
            return family.collection_classes[class_name](value)
    return None


def upgraded_schema(schema: Schema, get_forest: Callable[[], Forest]) -> Schema:
    """Complete a schema that an earlier release of treecomp stored."""
    if not schema.category_labels:  # Every release stored all else, so most artifacts load no family.
        return schema
    upgrade = family_table()[schema.library].upgrade_schema
    return schema if upgrade is None else upgrade(schema, get_forest)
