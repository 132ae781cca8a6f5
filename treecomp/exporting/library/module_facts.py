"""What a library tells its Python module, since Python's values are more than the texts of NAME_code.

Each rule is applied here, by the code that treecomp itself uses, so that the module has only its results.
"""

from __future__ import annotations

import marshal
import math
from typing import Any

import numpy as np

from treecomp.exporting.library.contents import Library
from treecomp.exporting.rows.coding import Coding
from treecomp.forest import Label, Labels
from treecomp.forest.combinations import HASH_BITS
from treecomp.forest.sample_rows import move_refused_values
from treecomp.inputs.labels.rule import LabelError, codebook_of, number_spelt_by

_MARSHAL_VERSION = 2  # Every Python 3 reads it, and equal values give equal bytes.


def module_facts(library: Library) -> str:
    """Return them marshalled, in hexadecimal. Python reads that with no import."""
    columns = library.row.columns
    codings = {feature: column.coding for feature, column in enumerate(columns) if column.coding}
    facts = {
        "targets": [library.target_name(target) for target in library.targets],
        "metadata": library.metadata,
        "feature_names": tuple(str(column.name) for column in columns),
        "members": tuple(map(str, library.member_names or ())),
        "member_numerals": _numerals(library.member_names or ()),
        "output_count": int(library.width(raw=False)),
        "raw_output_count": int(library.width(raw=True)),
        # It is "_" if any member stores that, since a space sorts before it.
        "space_in_names": max(model.schema.conventions.space_in_names for model in library.models),
        "dropped": [feature for feature, column in enumerate(columns) if column.is_dropped],
        "codings": {feature: _coding_facts(coding) for feature, coding in codings.items()},
        "arrays_hold_labels": any(coding.arrays_hold_labels for coding in codings.values()),
        "takes_float32": not library.row.has_hashes,
        "accepted_rows": _accepted_rows(library),
    }
    return marshal.dumps(facts, _MARSHAL_VERSION).hex()


def _coding_facts(coding: Coding) -> dict[str, Any]:
    unseen, none, nan = np.array([coding.unseen, coding.none, coding.nan], np.float64).tolist()
    numerals = _numerals(coding.labels)
    return {
        "lowest_unseen": unseen,
        "highest_unseen": unseen + (1 << HASH_BITS) - 1 if coding.adds_hash else unseen,
        "none": none,
        "nan": nan,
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
        rows.append(tuple(map(float, row)))
    return list(dict.fromkeys(rows))
