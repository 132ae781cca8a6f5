"""Choose the columns of a file that the models read and that the user keeps."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from treecomp.cli.tables.options import ReadOptions
from treecomp.errors import InputError
from treecomp.inputs.names import listed
from treecomp.schema import Schema

_GENERATED_NAMES = ("Column_{}", "f{}")
_INDEX_NAME = re.compile(r"|Unnamed: 0|__index_level_\d+__")  # What pandas and R call a column of row names.


@dataclass(frozen=True, slots=True)
class Choice:
    inputs: dict[str, int]  # The name that `predict` will see, and the place in the file.
    features: list[list[int]]  # Per model, the place of each feature.
    kept: dict[str, int]

    @property
    def places(self) -> list[int]:
        return sorted({*self.inputs.values(), *self.kept.values()})


def folded(name: str) -> str:
    """A name without what people vary: letter case, spacing and underscores."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "")
    return "_".join(name.replace("_", " ").split())


def wanted_names(schemas: Sequence[Schema]) -> list[str]:
    return list(dict.fromkeys(name for schema in schemas for name in schema.feature_names or ()))


def choose_columns(
    where: str, header: Sequence[str] | None, width: int, schemas: Sequence[Schema], options: ReadOptions
) -> Choice:
    """`header` is None if the file names no columns. `where` starts each message."""
    if header is None and options.keep:
        raise InputError(f"{where}: no header names the columns, so --keep cannot find {options.keep[0]!r}.")
    kept = _find(where, header or (), options.keep, "--keep names")
    by_name = header is not None and options.columns == "name"
    named = _find(where, header or (), wanted_names(schemas), "the model needs") if by_name else {}
    unnamed = [schema for schema in schemas if not by_name or schema.feature_names is None]
    if not unnamed:
        features = [[named[name] for name in schema.feature_names or ()] for schema in schemas]
        return Choice(_without_aliases(named), features, kept)

    ordered = _in_order(where, header, width, unnamed, set(kept.values()))
    if stray := [name for name, place in named.items() if place not in ordered]:
        raise InputError(
            f"{where}: {listed(stray)} would be an extra column for the models that go by position."
        )
    names = {place: name for name, place in _without_aliases(named).items()}
    if not by_name and len({schema.feature_names for schema in schemas}) == 1 and schemas[0].feature_names:
        names = dict(zip(ordered, schemas[0].feature_names, strict=True))
    spare = "unnamed {}" if names else "{}"  # `predict` takes "0", "1" and so on by position.
    inputs = {names.get(place, spare.format(at)): place for at, place in enumerate(ordered)}
    features = [
        [named[name] for name in schema.feature_names] if by_name and schema.feature_names else ordered
        for schema in schemas
    ]
    return Choice(inputs, features, kept)


def _find(where: str, header: Sequence[str], wanted: Sequence[str], needer: str) -> dict[str, int]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        places.setdefault(folded(name), []).append(place)
    exact = {*wanted, *(name.replace(" ", "_") for name in wanted)}

    found, missing = {}, []
    for name in wanted:
        alike = places.get(folded(name), [])
        same = [place for place in alike if name in (header[place].strip(), header[place].replace(" ", "_"))]
        candidates = same or [
            place for place in alike if header[place] not in exact or header[place] == name.replace(" ", "_")
        ]
        if len(candidates) > 1:
            numbers = " and ".join(str(place + 1) for place in candidates)
            raise InputError(
                f"{where}: columns {numbers} are both called {name!r}. Drop or rename all but one."
            )
        if candidates:
            found[name] = candidates[0]
        else:
            missing.append(name)
    if missing:
        spare = [name for place, name in enumerate(header) if place not in found.values()]
        close = get_close_matches(missing[0], spare, n=1)
        hint = f"Is {close[0]!r} meant for {missing[0]!r}?" if close else f"It has {listed(header)}."
        remedy = " Rename the columns, or take them in order with --columns position." * (
            needer != "--keep names"
        )
        raise InputError(f"{where}: the file lacks {listed(missing)}, which {needer}. {hint}{remedy}")
    return found


def _without_aliases(named: dict[str, int]) -> dict[str, int]:
    """Drop LightGBM's "a_b" beside XGBoost's "a b": `predict` finds both under the second."""
    aliases = {name.replace(" ", "_") for name in named if " " in name}
    return {name: place for name, place in named.items() if name not in aliases}


def _in_order(
    where: str, header: Sequence[str] | None, width: int, schemas: Sequence[Schema], kept: set[int]
) -> list[int]:
    counts = sorted({schema.feature_count for schema in schemas})
    if len(counts) > 1:
        raise InputError(
            f"The models take {listed(counts)} columns by position, so no one file fits them all."
        )
    count, names = counts[0], header or ()
    places = {folded(name): place for place, name in enumerate(names)}
    if len(places) == len(names) != count:
        for pattern in _GENERATED_NAMES:
            generated = [folded(pattern.format(feature)) for feature in range(count + 1)]
            if places.keys() >= set(generated[:-1]) and generated[-1] not in places:
                return [places[name] for name in generated[:-1]]
    nameless = {place for place, name in enumerate(names) if _INDEX_NAME.fullmatch(name.strip())}
    for dropped in (nameless, nameless | kept):
        if width - len(dropped) == count:
            return [place for place in range(width) if place not in dropped]
    remedy = "Name each extra column with --keep, or remove it." if width > count else "Add the missing ones."
    raise InputError(
        f"{where}: the file has {width - len(nameless | kept)} columns of data, "
        f"but the model takes {count}, by position. {remedy}"
    )
