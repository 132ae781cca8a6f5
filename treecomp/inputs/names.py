"""Find the column of a frame that holds each of a model's features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from treecomp.errors import InputError, listed
from treecomp.forest import Schema
from treecomp.forest.conventions import CONVENTIONS
from treecomp.forest.schema import stored_name
from treecomp.inputs.rows import Matching, check_width

_GENERATED_PREFIXES = tuple(conventions.generated_name_prefix for conventions in CONVENTIONS.values())


def match_columns(
    names: Sequence[str], schema: Schema, columns: Matching, *, noun: str = "column"
) -> Sequence[int]:
    """Return the position among `names` of each feature. `noun` is what messages call one."""
    wanted: Sequence[str] | None = (
        None if columns == "position" else schema.feature_names or generated_names_in(names, schema)
    )
    if wanted is None:
        remedy = "It has no column names of its own, so pass just its columns, in training order."
        check_width(len(names), schema, remedy if columns == "name" else "")
        return range(len(names))

    wanted = [wanted[feature] for feature in schema.column_owners]
    positions_by_name: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions_by_name.setdefault(stored_name(name, schema), []).append(position)
    if missing := [name for name in dict.fromkeys(wanted) if name not in positions_by_name]:
        if noun == "column" and is_numbered(names) and len(missing) == len(set(wanted)):
            check_width(len(names), schema)
            return range(len(names))
        raise InputError(_missing_message(missing, wanted, names, schema, noun))
    if repeated := [names[positions_by_name[name][0]] for name in wanted if len(positions_by_name[name]) > 1]:
        raise InputError(
            f"The data has more than one {noun} called {listed(repeated)}. Drop or rename all but one."
        )
    return [positions_by_name[name][0] for name in wanted]


def generated_names(schema: Schema) -> list[tuple[str, ...]]:
    """Return each way to call features that have no names, such as `f0`, `f1`. The trainer's own is first."""
    prefixes = dict.fromkeys([schema.conventions.generated_name_prefix, *_GENERATED_PREFIXES])
    return [tuple(f"{prefix}{index}" for index in range(schema.feature_count)) for prefix in prefixes]


def with_names_for_keys(schema: Schema, keys: Sequence[str]) -> Schema:
    """Give a model without names the generated ones that fit a dict. Its order is too easily changed."""
    if schema.feature_names is not None:
        return schema
    choices = generated_names(schema)
    key_set = set(keys)
    likeliest = max(choices, key=lambda names: len(key_set.intersection(names)))
    if key_set.isdisjoint(likeliest):
        raise InputError(
            f"The model has no names for its features, so it cannot match the keys {listed(keys)}. "
            f"Use the keys {choices[0][0]!r} and so on, pass a list of the values in training order, "
            "or set columns to 'position' to take the keys in their order."
        )
    return replace(schema, feature_names=likeliest)


def generated_names_in(names: Sequence[str], schema: Schema) -> tuple[str, ...] | None:
    """Return the generated names by which a model without names finds its columns, or None for by position.

    The columns may only happen to be so called, as `f1`, `f2`, `age` are. Where that leaves a doubt about
    their order, it raises an InputError.
    """
    count = schema.feature_count
    for choice in generated_names(schema):
        prefix = choice[0].removesuffix("0")
        feature_of = {name: feature for feature, name in enumerate(choice)}
        features = [feature_of[name] for name in names if name in feature_of]
        is_trainers = prefix == schema.conventions.generated_name_prefix
        is_whole = len(set(features)) == count and f"{prefix}{count}" not in names
        if is_whole and (is_trainers or len(names) > count):
            return choice
        if len(names) != count:
            continue
        if features != sorted(features) and 2 * len(features) > count:
            raise InputError(
                f"The model has no names for its features, and the columns {listed(names)} are numbered in "
                "another order than they have. Put them in the order of their numbers, or set columns to "
                "'position' to take them as they are."
            )
        if is_trainers and 0 in features and not all(name.removeprefix(prefix).isdigit() for name in names):
            return choice  # One is lacking, and another column must not take its place.
    return None


def is_numbered(names: Sequence[str]) -> bool:
    """Return whether they are 0, 1, 2 and so on, as those of a frame made from a bare array are."""
    return all(name == str(position) for position, name in enumerate(names))


def _missing_message(
    missing: list[str], wanted: Sequence[str], names: Sequence[str], schema: Schema, noun: str
) -> str:
    feature_names = set(wanted)
    unused_names = {name.casefold(): name for name in names if stored_name(name, schema) not in feature_names}
    plural = "" if len(missing) == 1 else "s"
    message = f"The data lacks the model's {noun}{plural} {listed(missing)}."
    if similar := get_close_matches(missing[0].casefold(), unused_names, n=1):
        message += f" Is {unused_names[similar[0]]!r} meant for {missing[0]!r}?"
    elif unused_names:
        message += f" Its other {noun}s are {listed(list(unused_names.values()))}."
    if noun == "key":
        return f"{message} Give every key, with None for a missing value."
    if len(names) == schema.feature_count:
        return f"{message} Rename them, or set columns to 'position' to take them in order."
    return f"{message} Add or rename columns to match."
