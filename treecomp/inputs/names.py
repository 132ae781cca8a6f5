"""Find the column of a frame that holds each of a model's features."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

from treecomp.errors import InputError
from treecomp.forest import Schema
from treecomp.inputs.rows import Matching, check_width

_MOST_LISTED = 8


def stored_name(name: str, schema: Schema) -> str:
    """The name that the trainer stores for a column so called."""
    return name.replace(" ", schema.conventions.space_in_names)


def match_columns(
    names: Sequence[str], schema: Schema, columns: Matching, *, noun: str = "column"
) -> Sequence[int]:
    """The position among `names` of each feature. `noun` is what messages call one."""
    wanted = schema.feature_names
    if columns == "position":
        check_width(len(names), schema)
        return range(len(names))
    if wanted is None:
        remedy = "It has no column names of its own, so pass just its columns, in training order."
        check_width(len(names), schema, remedy)
        return range(len(names))

    positions_by_name: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions_by_name.setdefault(stored_name(name, schema), []).append(position)
    if missing := [name for name in wanted if name not in positions_by_name]:
        if noun == "column" and is_numbered(names):
            check_width(len(names), schema)
            return range(len(names))
        raise InputError(_missing_message(missing, names, schema, noun))
    if repeated := [names[positions_by_name[name][0]] for name in wanted if len(positions_by_name[name]) > 1]:
        raise InputError(
            f"The data has more than one {noun} called {listed(repeated)}. Drop or rename all but one."
        )
    return [positions_by_name[name][0] for name in wanted]


def is_numbered(names: Sequence[str]) -> bool:
    """A frame that was made from a bare array has the names 0, 1, 2 and so on."""
    return all(name == str(position) for position, name in enumerate(names))


def listed(names: Sequence[object]) -> str:
    """The first few names for a message, and a count of the rest."""
    shown = ", ".join(map(repr, names[:_MOST_LISTED]))
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED} more"


def _missing_message(missing: list[str], names: Sequence[str], schema: Schema, noun: str) -> str:
    feature_names = set(schema.feature_names or ())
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
