"""A library's row: its columns, their labels, and how each member reads them.

The row has each column that some member has. A label's code is its position among those of all the members,
and each member turns that into its own:

    labels of "a"   Bern Oslo          the library's   Bern Oslo Rome
    labels of "b"   Oslo Rome          "b" recodes     {1: 0, 2: 1}
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treecomp.artifact.stored_model import StoredModel
from treecomp.calls.description import all_feature_names
from treecomp.compiler.ensemble.plan import Recoding, StagedColumn
from treecomp.errors import InputError, UnsupportedModelError, listed
from treecomp.exporting.module import refuse_hashed_labels
from treecomp.forest import Label, Labels, Schema
from treecomp.forest.label_lists import known_labels, usual_labels
from treecomp.inputs.labels.rule import LabelError, Number, codebook_of, number_spelt_by
from treecomp.inputs.names import match_columns, stored_name


class RowColumn(NamedTuple):
    name: str
    labels: Labels | None  # None if the row holds its numbers.
    unseen_code: float | None = None  # Where a Pipeline tells an unseen label from a missing one.


@dataclass(frozen=True, slots=True)
class RowLayout:
    columns: list[RowColumn]
    readings: list[list[StagedColumn]]  # For each member, by its own features.


class _Member(NamedTuple):
    title: str  # For messages.
    schema: Schema
    positions: Sequence[int]  # Of its features in the row.
    labels: dict[int, Labels]  # By position, like the next two.
    unseen_codes: dict[int, float]  # Those that are not NaN.
    used: set[int]


def lay_out_row(models: Mapping[str, StoredModel], category_columns: Sequence[str]) -> RowLayout:
    """`models` are by what messages call them."""
    schemas = [model.schema for model in models.values()]
    names = _column_names(schemas)
    for column in category_columns:
        if not any(stored_name(str(column), schema) in names for schema in schemas):
            raise InputError(f"There is no category column {column!r}. The columns are {listed(names)}.")
    members = [_place(title, model, names, category_columns) for title, model in models.items()]

    columns = []
    recodings: dict[tuple[int, Labels], Recoding | None] = {}
    for position, name in enumerate(names):
        labels, by_list = _merge_labels(name, position, members)
        unseen_codes = [each.unseen_codes[position] for each in members if position in each.unseen_codes]
        unseen_code = None
        if labels and unseen_codes:  # A lone model's rows are not recoded.
            unseen_code = unseen_codes[0] if len(members) == 1 else len(labels)
        columns.append(RowColumn(name, labels, unseen_code))
        recodings |= {(position, own_labels): recoding for own_labels, recoding in by_list.items()}

    def reading(member: _Member, position: int) -> StagedColumn:
        if position not in member.labels:
            return StagedColumn(position, None, member.schema.missing_value)
        labels = member.labels[position]
        recoding = recodings[position, labels]
        unseen_code = member.unseen_codes.get(position)
        if recoding is None and unseen_code != columns[position].unseen_code:
            recoding = tuple((code, code) for code in range(len(labels)))
        return StagedColumn(position, recoding, member.schema.missing_value, unseen_code)

    return RowLayout(columns, [[reading(member, each) for each in member.positions] for member in members])


def _column_names(schemas: Sequence[Schema]) -> tuple[str, ...]:
    if named := [schema for schema in schemas if schema.feature_names is not None]:
        return all_feature_names(named) or ()
    prefix = schemas[0].conventions.generated_name_prefix
    return tuple(f"{prefix}{position}" for position in range(schemas[0].feature_count))


def _place(title: str, model: StoredModel, names: Sequence[str], category_columns: Sequence[str]) -> _Member:
    schema = model.schema
    refuse_hashed_labels(title, schema)
    if schema.feature_names is not None:
        positions = match_columns(names, schema, "name")
    elif schema.feature_count == len(names):
        positions = range(len(names))
    else:
        raise UnsupportedModelError(
            f"{title} has {schema.feature_count} columns without names, and the library has {len(names)}. "
            "Train it on named columns, or export it by itself."
        )
    labels = _labels_by_feature(title, schema, [names[each] for each in positions], category_columns)
    used = {positions[feature] for code in model.code for feature in code.plan.features}
    unseen_codes = {
        positions[each]: code for each in labels if (code := schema.unseen_code(each)) is not None
    }
    labels_by_position = {positions[each]: labels[each] for each in labels}
    return _Member(title, schema, positions, labels_by_position, unseen_codes, used)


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


def _merge_labels(
    name: str, position: int, members: Sequence[_Member]
) -> tuple[Labels | None, dict[Labels, Recoding | None]]:
    """Return the library's labels for a column, and the recoding to each of the members' lists."""
    owners = {member.labels[position]: member for member in members if position in member.labels}
    if not owners:
        return None, {}
    for other in members:
        if position in other.used and position not in other.labels:
            return None, {labels: _from_numbers(name, labels, owners[labels], other) for labels in owners}
    if len(owners) == 1:
        return next(iter(owners)), dict.fromkeys(owners)
    merged = tuple(dict.fromkeys(label for labels in owners for label in labels))
    return merged, _recodings(merged, owners)


def _from_numbers(name: str, labels: Labels, owner: _Member, other: _Member) -> Recoding:
    """For a column that the `other` member takes as plain numbers, which the row must then hold."""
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
    return tuple(sorted(codes.items()))


def _number_in(label: Label) -> Number | None:
    return number_spelt_by(label) if isinstance(label, str) else label


def _recodings(merged: Labels, lists: Iterable[Labels]) -> dict[Labels, Recoding | None]:
    """Return each list's recoding, by which a text that finds a merged label gets the member's code."""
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

    return {labels: None if labels == merged else recoding_to(labels) for labels in lists}
