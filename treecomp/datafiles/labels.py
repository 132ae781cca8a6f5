"""Turn a file's category column into cells for the models, and warn of a label that they all lack.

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
from treecomp.inputs.kinds.arrow import factorize_arrow
from treecomp.inputs.labels.distinct import Dictionary, Factorized
from treecomp.inputs.labels.folded import FoldedEncoding
from treecomp.inputs.labels.rule import NULL, Cell, Codebook, Encoding, LabelError, is_missing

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
        self, encodings: Sequence[Encoding], speller: HashSpeller | None, *, has_lost_type: bool
    ) -> None:
        """`encodings` are those of the models that read the column."""
        self._encodings = encodings
        self._speller = speller
        self._has_lost_type = has_lost_type
        labels = (label for encoding in encodings for label in encoding.codebook.labels)
        self._all_labels = Codebook(tuple(dict.fromkeys(labels)))
        some_refuse_unseen = any(encoding.trainer_refuses_unseen for encoding in encodings)
        has_default = encodings[0].unseen is None and not some_refuse_unseen
        self._warns_of_unseen = has_default and bool(self._all_labels.labels)
        self._fate_of_unseen = "All such labels in this column count as missing."
        if any(isinstance(encoding, FoldedEncoding) for encoding in encodings):
            self._fate_of_unseen = "A Pipeline scores all such labels in this column as its encoder does."
        self._cells: dict[Any, Any] = {}  # By what the file holds.
        self.owner_is_doubtful = any(encoding.owner_is_doubtful for encoding in encodings)
        self.has_words = not all(looks_numeric(str(label)) for label in self._all_labels.labels)

    def holds_codes(self, cells: pa.Array) -> bool:
        """Return whether a column has only numbers, none of which could be a label."""
        takes_numbers = any(encoding.codebook.takes_numbers for encoding in self._encodings)
        if takes_numbers or pa.types.is_dictionary(cells.type):
            return False
        texts = {str(value).strip().lower() for value in cells.unique().drop_null().to_pylist()} - MISSING
        return bool(texts) and all(looks_numeric(text) and text not in TRUTH_WORDS for text in texts)

    def read(
        self, stored: pa.Array, numbers: NumberReader, where: Callable[[int], str], *, null_may_be_text: bool
    ) -> Factorized:
        """Return the column with its text as cells.

        `where` gives the place of a row. `null_may_be_text`: the file writes "" and null alike.
        """
        if stored.null_count and null_may_be_text:
            if "" in self._all_labels.labels:
                raise InputError(f"{where(pc.index(stored.is_null(), True).as_py())}: {_EMPTY_ERROR}")
            if self._speller and self._speller.knows([""])[0]:  # To such a model no label is missing.
                stored = stored.cast(pa.string()).fill_null("")

        indices, dictionary = factorize_arrow(stored).compacted()
        keys = [(type(value), value) for value in dictionary.values()[:-1]]
        if len(self._cells) > _MOST_REMEMBERED_CELLS:
            self._cells = {}
        new = {index: key for index, key in enumerate(keys) if key not in self._cells}
        for index, cell in zip(
            new, self._as_cells([value for _, value in new.values()], numbers), strict=True
        ):
            self._cells[new[index]] = cell
            if self._warns_of_unseen and self._is_unseen(cell):
                self._warns_of_unseen = False
                place = where(int((indices == index).argmax()))
                warn(
                    f"{place}: {cell!r:.60} is not among the labels seen in training "
                    f"({listed(self._all_labels.labels)}). {self._fate_of_unseen}"
                )
        return Factorized(indices, Dictionary.of([self._cells[key] for key in keys], null=NULL))

    def _as_cells(self, values: list[Any], numbers: NumberReader) -> list[Any]:
        cells = [as_cell(value, numbers, has_lost_type=self._has_lost_type) for value in values]
        if self._speller and cells and all(isinstance(cell, Cell) for cell in cells):
            return self._speller.settle(cells)
        return cells

    def _is_unseen(self, cell: Any) -> bool:
        """Return whether no model knows the label, and none will refuse it."""
        if is_missing(cell) or (isinstance(cell, Cell) and cell.may_be_missing):
            return False
        try:
            is_unknown = self._all_labels.find(cell) is None
        except LabelError:  # It finds several, which are different members'.
            return False
        return is_unknown and not any(encoding.find(cell).error for encoding in self._encodings)
