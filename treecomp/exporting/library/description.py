"""The JSON in which a library describes itself. It is in the library, and in a file beside it."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import INTERFACE_VERSION
from treecomp.exporting.rows.coding import Coding
from treecomp.exporting.rows.layout import RowColumn
from treecomp.forest import Label, Labels
from treecomp.forest.combinations import HASH_BITS
from treecomp.forest.sample_rows import move_refused_values
from treecomp.inputs.labels.rule import LabelError, codebook_of, number_spelt_by


def to_json(library: Library, *, is_file: bool) -> bytes:
    """Return the text of the file, or the library's own, which is compact and serves the Python module."""
    members = library.member_names and list(map(str, library.member_names))
    metadata = [json.loads(model.metadata) for model in library.models]
    about = {
        "name": library.name,
        "file": library.file_name,
        "interface_version": INTERFACE_VERSION,
        "platform": library.platform,
        "targets": [library.target_name(target) for target in library.targets],
        "metadata": dict(zip(members, metadata, strict=True)) if members else metadata[0],
        "feature_count": len(library.row.columns),
        "output_count": library.width(raw=False),
        "raw_output_count": library.width(raw=True),
        "features": [{"name": column.name, "labels": _labels(column)} for column in library.row.columns],
        "members": members,
    }
    if not is_file:
        about["module"] = _module_facts(library)
    text = json.dumps(about, ensure_ascii=False, indent=2 if is_file else None) + "\n"
    # Half a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
    return text.encode(errors="backslashreplace")


def _labels(column: RowColumn) -> list[Label] | None:
    if column.coding is None or (column.coding.adds_hash and not column.coding.labels):
        return None
    return list(map(_plain, column.coding.labels))


def _plain(label: Label) -> Label:
    """JSON has no infinity."""
    return str(label) if isinstance(label, float) and not math.isfinite(label) else label


def _module_facts(library: Library) -> dict[str, Any]:
    """Return what the Python module needs, since Python's values are more than the texts of NAME_code."""
    columns = library.row.columns
    return {
        "takes_float32": not library.row.has_hashes,
        "renames_spaces": any(model.schema.conventions.space_in_names == "_" for model in library.models),
        "arrays_hold_labels": any(column.coding and column.coding.arrays_hold_labels for column in columns),
        "dropped": [feature for feature, column in enumerate(columns) if column.is_dropped],
        "codings": [column.coding and _coding_facts(column.coding) for column in columns],
        "accepted_rows": _accepted_rows(library),
        "member_numerals": _numerals(library.member_names or ()),
    }


def _accepted_rows(library: Library) -> list[tuple[float, ...]]:
    """Return, for each kind of member, a row that it scores. With it, the module finds a refused value."""
    rows = []
    for model, readings in zip(library.models, library.row.readings, strict=True):
        row = [0.0] * len(library.row.columns)
        if model.schema.steps:  # Only a Pipeline may refuse 0.
            own_row = np.zeros((1, len(readings)))
            move_refused_values(own_row, model.forest)
            for reading, value in zip(readings, np.ceil(own_row[0]).tolist(), strict=True):
                recoded = (code for code, own_code in reading.recoding or () if own_code == value)
                row[reading.input] = max(row[reading.input], next(recoded, value))
        rows.append(tuple(row))
    return list(dict.fromkeys(rows))


def _coding_facts(coding: Coding) -> dict[str, Any]:
    numerals = _numerals(coding.labels)
    hash_span = (1 << HASH_BITS) - 1 if coding.adds_hash else 0
    return {
        "unseen_ranges": [] if coding.unseen is None else [[coding.unseen, coding.unseen + hash_span]],
        "none": coding.none,
        "nan": coding.nan,
        "hashed": coding.adds_hash,
        "refuses_unseen": coding.refuses_unseen,
        "text_count": len(coding.labels) if all(isinstance(each, str) for each in coding.labels) else 0,
        # A member that hashes would need the number's own spelling, and another the label's.
        "numerals": dict.fromkeys(numerals) if coding.adds_hash else numerals,
    }


def _numerals(labels: Labels) -> dict[str, Label | None]:
    """Return the labels that spell a number unusually, such as "007", by its usual spelling.

    A number that could be several labels has None.
    """
    codebook = codebook_of(labels)
    found: dict[str, set[Label | None]] = {}
    for number in (number_spelt_by(label) for label in labels if isinstance(label, str)):
        if number is not None and math.isfinite(number):
            try:
                code = codebook.find(number)
            except LabelError:
                code = None
            spelling = str(int(number) if number == int(number) else number)
            found.setdefault(spelling, set()).add(None if code is None else str(labels[code]))
    return {text: each.pop() if len(each) == 1 else None for text, each in found.items() if each != {text}}
