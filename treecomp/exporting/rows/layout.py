"""A library's row: its columns, their labels, and how each member reads them.

The row has each column that some member has. Where the members' codes differ, a label's code is its position
among those of all the members, and each member turns that into its own:

    labels of "a"   Bern Oslo          the library's   Bern Oslo Rome
    labels of "b"   Oslo Rome          "b" recodes     {1: 0, 2: 1}

If some of them hash their labels instead, a code has the text's hash in its low bits and the position above.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treecomp.artifact.stored_model import StoredModel
from treecomp.calls.description import all_feature_names
from treecomp.compiler.ensemble.plan import Recoding, StagedColumn
from treecomp.compiler.ensemble.tables import CodePart
from treecomp.errors import InputError, UnsupportedModelError, listed
from treecomp.exporting.rows.coding import Coding, own_codings
from treecomp.forest import Label, Labels, Schema
from treecomp.forest.combinations import HASH_BITS
from treecomp.forest.label_lists import known_labels, usual_labels
from treecomp.forest.rounding import EXACT_INTEGERS
from treecomp.forest.schema import stored_name
from treecomp.inputs.labels.rule import LabelError, Number, codebook_of, number_spelt_by
from treecomp.inputs.names import match_columns

_MISSING_CODES = -2, -3, -4  # For `Coding.missing_codes`, where a member does not take them as NaN.
_MOST_LABELS_BESIDE_HASHES = (int(EXACT_INTEGERS) >> HASH_BITS) - 1


class RowColumn(NamedTuple):
    name: str
    coding: Coding | None  # None if the row holds its numbers.
    is_dropped: bool = False  # By the Pipeline of every member that has it.


@dataclass(frozen=True, slots=True)
class RowLayout:
    columns: list[RowColumn]
    readings: list[list[StagedColumn]]  # For each member, by its own features.

    @property
    def has_hashes(self) -> bool:
        return any(column.coding and column.coding.has_hashes for column in self.columns)


class _Member(NamedTuple):
    title: str  # For messages.
    schema: Schema
    positions: Sequence[int]  # Of its features in the row. A dropped one has another's.
    codings: dict[int, Coding]  # By position, like the next.
    used: set[int]


def lay_out_row(models: Mapping[str, StoredModel], category_columns: Sequence[str] = ()) -> RowLayout:
    """`models` are by what messages call them."""
    schemas = [model.schema for model in models.values()]
    names = _column_names(schemas)
    for column in category_columns:
        if not any(stored_name(str(column), schema) in names for schema in schemas):
            raise InputError(f"There is no category column {column!r}. The columns are {listed(names)}.")
    members = [_place(title, model, names, category_columns) for title, model in models.items()]
    kept_positions = {position for member in members for position in member.positions}

    columns = []
    readings: dict[tuple[int, Coding | None], StagedColumn] = {}
    for position, name in enumerate(names):
        coding, by_own_coding = _merge_codings(name, position, members)
        columns.append(RowColumn(name, coding, is_dropped=position not in kept_positions))
        readings[position, None] = StagedColumn(position)
        readings |= {(position, own): reading for own, reading in by_own_coding.items()}

    def reading_of(member: _Member, position: int) -> StagedColumn:
        reading = readings[position, member.codings.get(position)]
        return reading._replace(missing_value=member.schema.missing_value)

    return RowLayout(columns, [[reading_of(member, each) for each in member.positions] for member in members])


def _column_names(schemas: Sequence[Schema]) -> tuple[str, ...]:
    if named := [schema for schema in schemas if schema.feature_names is not None]:
        return all_feature_names(named) or ()
    prefix = schemas[0].conventions.generated_name_prefix
    return tuple(f"{prefix}{position}" for position in range(schemas[0].feature_count))


def _place(title: str, model: StoredModel, names: Sequence[str], category_columns: Sequence[str]) -> _Member:
    schema = model.schema
    if schema.feature_names is not None:
        positions = match_columns(names, schema, "name")
    elif schema.feature_count == len(names):
        positions = schema.column_owners
    else:
        raise UnsupportedModelError(
            f"{title} has {schema.feature_count} columns without names, and the library has {len(names)}. "
            "Train it on named columns, or export it by itself."
        )
    labels = _labels_by_feature(title, schema, [names[each] for each in positions], category_columns)
    used = {positions[feature] for code in model.code for feature in code.plan.features}
    codings = {positions[feature]: coding for feature, coding in own_codings(model, labels).items()}
    return _Member(title, schema, positions, codings, used)


def _labels_by_feature(
    title: str, schema: Schema, names: Sequence[str], category_columns: Sequence[str]
) -> dict[int, Labels]:
    stored_lists = schema.category_labels or ()
    if schema.conventions.labels_listed_by == "feature":
        if None in stored_lists:
            raise UnsupportedModelError(
                f"{title} has lost the labels of column {names[stored_lists.index(None)]!r}: XGBoost before "
                "3.4 cuts non-ASCII labels short. Train it with 3.4, or export an object and pass codes."
            )
        return usual_labels(schema)

    lists = [labels or () for labels in stored_lists]
    given = {stored_name(str(column), schema) for column in category_columns}
    owners = [feature for feature, name in enumerate(names) if stored_name(name, schema) in given]
    if len(owners) == len(lists):
        return dict(zip(owners, lists, strict=True))
    if (known := known_labels(schema)) is not None:
        return known
    if all(codebook_of(labels).labels_are_codes for labels in lists):
        return {}  # Every column holds its numbers, whichever owns the lists.
    examples = "; ".join(listed(labels[:3]) for labels in lists)
    likely = " ".join(f"--category-column {names[feature]!r}" for feature in usual_labels(schema))
    raise InputError(
        f"{title} does not show which columns its labels ({examples}) belong to. Name every category column "
        f"of the training frame, {len(lists)} in all, with --category-column, or in Python category_columns."
        + (f" It is probably {likely}." if likely else "")
    )


def _merge_codings(
    name: str, position: int, members: Sequence[_Member]
) -> tuple[Coding | None, dict[Coding, StagedColumn]]:
    """Return the library's coding of a column, and how it is read for each of the members' own."""
    owners = {member.codings[position]: member for member in members if position in member.codings}
    if not owners:
        return None, {}
    for other in members:
        if position in other.used and position not in other.codings:
            return None, {
                own: StagedColumn(position, _from_numbers(name, own, owner, other), unseen_code=own.unseen)
                for own, owner in owners.items()
            }
    if len(owners) == 1:
        return next(iter(owners)), dict.fromkeys(owners, StagedColumn(position))
    merged = _merged(name, list(owners))
    recodings = _recodings(merged.labels, [own.labels for own in owners])
    return merged, {own: _reading(position, merged, own, recodings[own.labels]) for own in owners}


def _merged(name: str, codings: Sequence[Coding]) -> Coding:
    labels = tuple(dict.fromkeys(label for coding in codings for label in coding.labels))
    own_missing_codes = zip(*(coding.missing_codes for coding in codings), strict=True)
    null, none, nan = (
        None if set(own_codes) == {None} else code
        for code, own_codes in zip(_MISSING_CODES, own_missing_codes, strict=True)
    )
    merged = Coding(
        labels,
        unseen=None if all(coding.unseen is None for coding in codings) else len(labels),
        null=null,
        none=none,
        nan=nan,
        # A member with a code for it refuses that itself, and only in its own rows.
        refuses_unseen=any(coding.refuses_unseen and coding.unseen is None for coding in codings),
        arrays_hold_labels=any(coding.arrays_hold_labels for coding in codings),
    )
    if not any(coding.adds_hash for coding in codings):
        return merged
    if len(labels) > _MOST_LABELS_BESIDE_HASHES:
        raise UnsupportedModelError(
            f"Column {name!r} has {len(labels):,} labels, and where another member hashes them, the limit is "
            f"{_MOST_LABELS_BESIDE_HASHES:,}. Export the two kinds of member apart."
        )
    *label_codes, unseen = (position << HASH_BITS for position in range(len(labels) + 1))
    return merged._replace(label_codes=tuple(label_codes), unseen=unseen, adds_hash=True)


def _reading(position: int, merged: Coding, own: Coding, own_positions: Recoding) -> StagedColumn:
    """Return how a member gets its own codes. `own_positions` pairs the merged labels with its own."""
    if own.adds_hash:
        return StagedColumn(position, code_part=CodePart.HASH)
    if _only_codes(own) == _only_codes(merged):
        return StagedColumn(position)
    recoding: dict[float, float] = {key: own.codes[int(index)] for key, index in own_positions}
    for code, own_code in zip(merged.missing_codes, own.missing_codes, strict=True):
        if code is not None:
            recoding[code] = math.nan if own_code is None else own_code
    code_part = CodePart.POSITION if merged.adds_hash else CodePart.WHOLE
    return StagedColumn(
        position, tuple(sorted(recoding.items())), unseen_code=own.unseen, code_part=code_part
    )


def _only_codes(coding: Coding) -> Coding:
    return coding._replace(refuses_unseen=False, arrays_hold_labels=False)


def _from_numbers(name: str, own: Coding, owner: _Member, other: _Member) -> Recoding:
    """For a column that the `other` member takes as plain numbers, which the row must then hold."""
    if own.adds_hash:
        raise UnsupportedModelError(
            f"{owner.title} hashes the labels of column {name!r}. {other.title} takes numbers there. "
            "No value suits both, so export them apart."
        )
    labels = own.labels
    codebook = codebook_of(labels)
    numbers = map(_number_in, labels)
    keys = [float(number) for number in (*numbers, *codebook.code_by_number) if number is not None]
    try:
        codes = {key: code for key in keys if (code := codebook.find(key)) is not None}
    except LabelError:  # Two labels are one float.
        codes = {}
    if len(set(codes.values())) < len(labels):
        raise UnsupportedModelError(
            f"{owner.title} has the labels {listed(labels)} for column {name!r}. {other.title} takes numbers "
            "there. No value suits both, so export them apart."
        )
    return tuple(sorted((key, own.codes[position]) for key, position in codes.items()))


def _number_in(label: Label) -> Number | None:
    return number_spelt_by(label) if isinstance(label, str) else label


def _recodings(merged: Labels, lists: Iterable[Labels]) -> dict[Labels, Recoding]:
    """Return each list's recoding, by which a text that finds a merged label gets its position there."""
    code_by_label = {label: code for code, label in enumerate(merged)}
    codes_by_number: dict[Number | None, list[int]] = defaultdict(list)
    for code, label in enumerate(merged):
        codes_by_number[_number_in(label)].append(code)

    def recoding_to(labels: Labels) -> Recoding:
        by_number = {
            code: member_code
            for number, member_code in codebook_of(labels).code_by_number.items()
            for code in codes_by_number.get(number, ())
        }
        by_text = {code_by_label[label]: code for code, label in enumerate(labels) if isinstance(label, str)}
        return tuple(sorted((by_number | by_text).items()))

    return {labels: recoding_to(labels) for labels in lists}
