"""Turn a file's category column into cells for the models, and report the line of a label that they lack.

Which label a cell stands for is decided by `treecomp.inputs.labels.rule`, for each model by itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from treecomp.datafiles.hashed_labels import HashSpeller
from treecomp.datafiles.numbers import MISSING, TRUTH_WORDS, NumberReader, looks_numeric
from treecomp.datafiles.options import warn
from treecomp.errors import InputError, listed
from treecomp.inputs.columns import CategoryColumn
from treecomp.inputs.kinds.arrow import arrow_scalars, dictionary_indices
from treecomp.inputs.labels.coder import Dictionary
from treecomp.inputs.labels.rule import Cell, Codebook, Encoding, LabelError, is_missing

_MOST_REMEMBERED_CELLS = 1 << 17
_EMPTY_ERROR = (
    "the cell is empty, which could be the label '' or a missing value. Write the label as \"\" and a "
    "missing value as NA, or use Parquet."
)


def as_cell(value: Any, numbers: NumberReader, *, has_lost_type: bool) -> Any:
    """Return text as a `Cell`, and any other value as it is. `numbers` is the file's."""
    if not isinstance(value, str):
        return value
    may_be_missing = has_lost_type and value.strip().lower() in MISSING
    return Cell(value, has_lost_type, numbers.readings(value), may_be_missing, hashed_text=value)


class LabelReader:
    def __init__(
        self,
        encodings: Sequence[Encoding],
        speller: HashSpeller | None,
        *,
        has_lost_type: bool,
        is_routed: bool,
    ) -> None:
        """`encodings` are those of the models that read the column. If `is_routed`, one reads each row."""
        self._is_routed = is_routed
        self._encodings = encodings
        self._speller = speller
        self._has_lost_type = has_lost_type
        labels = (label for encoding in encodings for label in encoding.codebook.labels)
        self._all_labels = Codebook(tuple(dict.fromkeys(labels)))
        some_refuse_unseen = any(encoding.trainer_refuses_unseen for encoding in encodings)
        has_default = encodings[0].unseen is None and not some_refuse_unseen
        self._warns_of_unseen = has_default and bool(self._all_labels.labels)
        self._cells: dict[Any, Any] = {}  # By what the file holds. These have been checked.
        self.has_words = not all(looks_numeric(str(label)) for label in self._all_labels.labels)

    def holds_codes(self, cells: pa.Array) -> bool:
        """Return whether a column has only numbers, none of which could be a label."""
        takes_numbers = any(encoding.codebook.takes_numbers for encoding in self._encodings)
        if takes_numbers or pa.types.is_dictionary(cells.type):
            return False
        texts = {str(value).strip().lower() for value in cells.unique().drop_null().to_pylist()} - MISSING
        return bool(texts) and all(looks_numeric(text) and text not in TRUTH_WORDS for text in texts)

    def read(
        self,
        name: str,
        stored: pa.Array,
        numbers: NumberReader,
        where: Callable[[int], str],
        *,
        null_may_be_text: bool,
    ) -> CategoryColumn:
        """`where` gives the place of a row. `null_may_be_text`: the file writes "" and null alike."""
        if pa.types.is_null(stored.type):
            stored = stored.cast(pa.string())
        if stored.null_count and null_may_be_text:
            if "" in self._all_labels.labels:
                raise InputError(f"{where(_first_null(stored))}: {_EMPTY_ERROR}")
            if self._speller and self._speller.knows([""])[0]:  # To such a model no label is missing.
                stored = stored.cast(pa.string()).fill_null("")
        if stored.null_count and (error := self._error(None)):
            raise InputError(f"{where(_first_null(stored))}: it holds {error}")

        coded = stored if pa.types.is_dictionary(stored.type) else stored.dictionary_encode()
        values = arrow_scalars(coded.dictionary)
        used = {index: values[index] for index in coded.indices.unique().drop_null().to_pylist()}
        if len(self._cells) > _MOST_REMEMBERED_CELLS:
            self._cells = {}
        new = {index: value for index, value in used.items() if (type(value), value) not in self._cells}
        for index, cell in zip(new, self._as_cells(list(new.values()), numbers), strict=True):
            self._check(cell, lambda index=index: where(pc.index(coded.indices, index).as_py()))  # type: ignore[misc]
            self._cells[type(new[index]), new[index]] = cell
        for index, value in used.items():
            values[index] = self._cells[type(value), value]
        return CategoryColumn(dictionary_indices(coded), Dictionary(name, values))

    def _as_cells(self, values: list[Any], numbers: NumberReader) -> list[Any]:
        cells = [as_cell(value, numbers, has_lost_type=self._has_lost_type) for value in values]
        if self._speller and cells and all(isinstance(cell, Cell) for cell in cells):
            return self._speller.settle(cells)
        return cells

    def _error(self, cell: Any) -> str:
        """Return what a model would raise. A routed row's own member does that when it scores."""
        errors = () if self._is_routed else (encoding.find(cell).error for encoding in self._encodings)
        return next(filter(None, errors), "")

    def _check(self, cell: Any, where: Callable[[], str]) -> None:
        if error := self._error(cell):
            raise InputError(f"{where()}: it holds {error}")
        if self._warns_of_unseen and self._is_unseen(cell):
            self._warns_of_unseen = False
            warn(
                f"{where()}: {cell!r:.60} is not among the labels seen in training "
                f"({listed(self._all_labels.labels)}). All such labels in this column count as missing."
            )

    def _is_unseen(self, cell: Any) -> bool:
        if is_missing(cell) or (isinstance(cell, Cell) and cell.may_be_missing):
            return False
        try:
            return self._all_labels.find(cell) is None
        except LabelError:  # It finds several, which are different members'.
            return False


def _first_null(cells: pa.Array) -> int:
    return int(pc.index(cells.is_null(), True).as_py())
