"""Prepare a file's category column for models that store no list of its labels, as CatBoost's do not.

Nothing then shows that "412.0" means the label "412", so each cell is taken just as it is written. A spelling
that programs often give to another label gets a warning.
"""

import unicodedata
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from treecomp.cli.tables.numbers import MISSING, TRUTH_WORDS, NumberReader
from treecomp.cli.tables.options import warn
from treecomp.errors import InputError
from treecomp.inputs.labels import Encoding

_WHOLE_DECIMAL = r"^[-+]?[0-9]+([.,]0*|([.,][0-9]*)?[eE]\+?[0-9]+)$"
_UNUSUAL_SPACE = r"[\x{A0}\x{AD}\x{2000}-\x{200B}\x{202F}\x{FEFF}]"


class UnlistedLabelReader:
    """It has the methods of a `LabelReader`."""

    has_words = False

    def __init__(self, encodings: Sequence[Encoding], *, is_text_file: bool, is_routed: bool) -> None:
        # A routed row's own member decides whether it may lack a label.
        self._missing_error = "" if is_routed else max(each.find(None).error for each in encodings)
        self._is_text_file = is_text_file
        self._warns = is_text_file

    def holds_codes(self, cells: pa.Array) -> bool:
        return False

    def read(self, cells: pa.Array, numbers: NumberReader, where: Callable[[int], str]) -> pa.Array:
        if self._is_text_file and not pa.types.is_null(cells.type):
            texts = cells.cast(pa.string())
            cells = pc.if_else(pc.equal(pc.utf8_trim_whitespace(texts), ""), None, texts).dictionary_encode()
            if self._warns and (doubt := _first_doubt(cells.dictionary)):
                self._warns = False
                index, resemblance = doubt
                row = pc.index(cells.indices, index).as_py()
                warn(
                    f"{where(row)}: {cells.dictionary[index].as_py()!r:.60} "
                    f"is taken for a label just as it is written, though it {resemblance}. The model stores "
                    "no labels to check it by, so write this column's labels as they were in training."
                )
        if self._missing_error and cells.null_count:
            row = pc.index(cells.is_null(), True).as_py()
            raise InputError(f"{where(row)}: it holds {self._missing_error}")
        return cells


def _first_doubt(texts: pa.Array) -> tuple[int, str] | None:
    """The index of a text that may be meant for another, and why."""
    lowercase = pc.utf8_lower(texts)
    doubts = {
        "looks like a missing value": pc.is_in(lowercase, pa.array(sorted(MISSING))),
        "looks like a boolean, which is the label 1 or 0": pc.is_in(lowercase, pa.array(sorted(TRUTH_WORDS))),
        "looks like a whole number that has been a float": pc.match_substring_regex(texts, _WHOLE_DECIMAL),
        "has spaces around it": pc.not_equal(pc.utf8_trim_whitespace(texts), texts),
        "has a no-break or invisible space": pc.match_substring_regex(texts, _UNUSUAL_SPACE),
    }
    for resemblance, applies in doubts.items():
        if (index := pc.index(applies, True).as_py()) >= 0:
            return index, resemblance
    for index in pc.indices_nonzero(pc.invert(pc.string_is_ascii(texts))).to_pylist():
        if not unicodedata.is_normalized("NFC", texts[index].as_py()):
            return index, "has its accents as separate characters"
    return None
