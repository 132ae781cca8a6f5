"""Read a file's column as the categories that a model was trained on."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from treecomp.cli.tables.cells import CellError
from treecomp.cli.tables.numbers import MISSING, TRUTH, NumberReader, looks_numeric
from treecomp.cli.tables.options import warn
from treecomp.inputs.names import listed
from treecomp.schema import Label

_UNSEEN = -1


class LabelReader:
    def __init__(self, labels: Sequence[Label], *, refuses_unseen: bool, numbers: NumberReader) -> None:
        self._labels = labels
        self._dictionary = pa.array(labels)
        self._refuses_unseen = refuses_unseen
        self._numbers = numbers
        self._has_warned = False
        self._codes: dict[object, int] = {label: code for code, label in enumerate(labels)}
        self._is_text = all(isinstance(label, str) for label in labels)
        for code, label in enumerate(labels):
            self._codes.setdefault(_plain(label), code)

    def takes_as_codes(self, cells: pa.Array) -> bool:
        """Whether a column holds numbers, and no label could be mistaken for one."""
        if not self._is_text or any(looks_numeric(str(label)) for label in self._labels):
            return False
        present = [str(value) for value in _distinct(cells)[0] if self._code(value) is not None]
        return bool(present) and all(map(looks_numeric, present))

    def read(self, cells: pa.Array, where: Callable[[int], str]) -> pa.DictionaryArray:
        values, indices = _distinct(cells)
        codes = pa.array([self._code(value) for value in values], pa.int32()).take(indices)
        row = pc.index(codes, _UNSEEN).as_py()
        if row >= 0:
            self._report(row, cells[row].as_py(), where)
            codes = pc.if_else(pc.equal(codes, _UNSEEN), None, codes)
        return pa.DictionaryArray.from_arrays(codes, self._dictionary)

    def _code(self, value: Any) -> int | None:
        if value in self._codes:  # First, because "NA" or "None" can be a label.
            return self._codes[value]
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return None
        text = _plain(value)
        if text in self._codes:
            return self._codes[text]
        if text.lower() in MISSING:
            return None
        if self._is_text or not looks_numeric(text):
            return _UNSEEN
        return self._codes.get(self._number(text), _UNSEEN)

    def _number(self, text: str) -> object:
        if text.lower() in TRUTH:
            return TRUTH[text.lower()]
        if text.lstrip("+-").isdecimal():  # Long identifiers do not survive float64.
            return int(text)
        try:
            return self._numbers.read(pa.array([text]))[0].as_py()
        except CellError:
            return text.replace(",", ".")  # No other column has shown the decimal mark yet.

    def _report(self, row: int, value: object, where: Callable[[int], str]) -> None:
        unseen = f"{value!r:.60} is not among the labels seen in training ({listed(self._labels)})."
        if self._refuses_unseen:
            raise CellError(
                row, f"{unseen} XGBoost has no answer for it: correct it, or leave the cell empty."
            )
        if not self._has_warned:
            warn(f"{where(row)}: {unseen} As in LightGBM, all such labels in this column count as missing.")
            self._has_warned = True


def _plain(value: object) -> str:
    return unicodedata.normalize("NFC", str(value).strip())


def _distinct(cells: pa.Array) -> tuple[list[Any], pa.Array]:
    coded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices
