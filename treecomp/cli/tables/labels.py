"""Prepare a file's category column for the models, and report the line of a label that they lack.

Which label a value stands for is decided by `treecomp.inputs.labels`, as for a data frame. A text file
only adds ways to spell a value: padding, decimal commas, and words for a missing value.
"""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from treecomp.cli.tables.numbers import MISSING, TRUTH_WORDS, NumberReader, looks_numeric
from treecomp.cli.tables.options import warn
from treecomp.errors import InputError
from treecomp.inputs.arrow import arrow_scalars
from treecomp.inputs.labels import Codebook, Encoding, LabelError, is_missing, parse_numeral
from treecomp.inputs.names import listed


class LabelReader:
    def __init__(self, encodings: Sequence[Encoding], *, is_text_file: bool, is_routed: bool) -> None:
        """`encodings` are those of the models that read the column. If `is_routed`, one reads each row."""
        self._is_routed = is_routed
        self._encodings = encodings
        self._is_text_file = is_text_file
        labels = (label for encoding in encodings for label in encoding.codebook.labels)
        self._all_labels = Codebook(tuple(dict.fromkeys(labels)))
        self._warns_of_unseen = encodings[0].unseen is None
        self._some_refuse_unseen = any(encoding.trainer_refuses_unseen for encoding in encodings)
        self._some_refuse_missing = any(encoding.codebook.refuses_missing for encoding in encodings)
        self._warns_of_respelling = is_text_file
        self._by_plain_text: dict[str, list[str]] = {}
        for label in self._all_labels.labels:
            if isinstance(label, str):
                self._by_plain_text.setdefault(_plain(label), []).append(label)
        self._exact_labels: set[str] = set()  # Cells that need no second look.
        self.has_words = not all(map(looks_numeric, self._by_plain_text))

    def holds_codes(self, cells: pa.Array) -> bool:
        """Whether a column has only numbers, none of which could be a label."""
        if self._all_labels.takes_numbers or pa.types.is_dictionary(cells.type):
            return False
        texts = {str(value).strip().lower() for value in cells.unique().drop_null().to_pylist()} - MISSING
        return bool(texts) and all(looks_numeric(text) and text not in TRUTH_WORDS for text in texts)

    def read(self, cells: pa.Array, numbers: NumberReader, where: Callable[[int], str]) -> pa.Array:
        """`numbers` is the file's, and `where` gives the place of a row for a message."""
        if pa.types.is_null(cells.type):
            return cells
        coded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
        values = arrow_scalars(coded.dictionary)
        for index in coded.indices.unique().drop_null().to_pylist():
            cell = values[index]
            if cell in self._exact_labels:
                continue
            try:
                values[index] = self._respelt(cell, numbers) if self._is_text_file else cell
                warning = self._check(values[index], cell)
            except LabelError as error:
                raise InputError(f"{where(_first_row(coded, index))}: it holds {error}") from None
            if warning:
                warn(f"{where(_first_row(coded, index))}: {warning}")
            if isinstance(cell, str) and self._all_labels.find(cell) is not None:
                self._exact_labels.add(cell)
        if not self._is_text_file:
            return cells
        texts = [None if value is None else str(value) for value in values]
        return pa.DictionaryArray.from_arrays(coded.indices, pa.array(texts, pa.string()))

    def _respelt(self, cell: str, numbers: NumberReader) -> Any:
        """Return the label that a cell spells; failing that, None if it is missing, or its number or text."""
        if self._all_labels.find(cell) is not None:  # First, because "NA" or " a" can be a label.
            return cell
        text = _plain(cell)
        if matches := self._by_plain_text.get(text):
            if len(matches) > 1:
                raise LabelError(f"{cell!r}, which could be any of {listed(matches)}. Write one exactly.")
            return matches[0]
        if text.lower() in MISSING:
            return None
        if not looks_numeric(text) or (number := self._number(text, numbers)) is None:
            return cell
        code = self._all_labels.find(number)
        return number if code is None else self._all_labels.labels[code]

    def _number(self, text: str, numbers: NumberReader) -> Any:
        if text.lower() in TRUTH_WORDS:
            return text.lower() == "true" if self._all_labels.takes_numbers else None
        if "." not in text and (whole := parse_numeral(text)) is not None:  # Long ones do not fit a float.
            return whole
        try:
            return numbers.read(pa.array([text]))[0].as_py()
        except InputError:  # No other column has shown the decimal mark yet.
            return parse_numeral(text.replace(",", "."))

    def _check(self, value: Any, cell: Any) -> str | None:
        """Raise what a model would. Return a warning, once for each kind."""
        if is_missing(value) and (self._is_routed or not self._some_refuse_missing):
            return None
        if self._is_routed:  # Only the row's own member may refuse the label, which it does when it scores.
            is_unseen = self._all_labels.find(value) is None and not self._some_refuse_unseen
        else:
            findings = [encoding.find(value) for encoding in self._encodings]
            if errors := [finding.error for finding in findings if finding.error]:
                raise LabelError(errors[0])
            is_unseen = self._all_labels.find(value) is None
        if self._warns_of_unseen and is_unseen:
            self._warns_of_unseen = False
            return (
                f"{cell!r:.60} is not among the labels seen in training ({listed(self._all_labels.labels)}). "
                "All such labels in this column count as missing."
            )
        if self._warns_of_respelling and isinstance(value, str) and _plain(value) != _plain(cell):
            self._warns_of_respelling = False
            return f"{cell!r} is taken for the label {value!r}, which is the same number."
        return None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _first_row(coded: pa.DictionaryArray, index: int) -> int:
    return int(pc.index(coded.indices, index).as_py())
