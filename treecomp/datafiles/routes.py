"""Find the member that each row of a file is routed to, and report the line of a row that has none.

Which member a key names is decided by the rule for labels, whose labels are here the members' names.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from treecomp.building.sources import Name
from treecomp.datafiles.labels import as_cell
from treecomp.datafiles.numbers import NumberReader
from treecomp.errors import InputError, listed
from treecomp.forest import Array
from treecomp.inputs.kinds.arrow import arrow_content, arrow_scalars
from treecomp.inputs.labels.rule import Cell, Unseen, is_missing
from treecomp.runtime.ensemble.keys import UNKNOWN, MemberKeys


class RouteReader:
    def __init__(self, names: Sequence[Name], default: str | None, unseen: Unseen) -> None:
        """`default` is the text of --default."""
        self._names = names
        self._keys = MemberKeys(names)
        self._name_by_number = np.array([*names, None], object)
        self._default_number = self._find_default(default)
        self._unseen = unseen

    def _find_default(self, default: str | None) -> int:
        if default is None:
            return UNKNOWN
        if self._keys[default] != UNKNOWN:  # First, because a member can be named "nan".
            return self._keys[default]
        if default.lower() == "nan":
            return len(self._names)
        raise InputError(f"--default {default!r} names no member. Use nan, or one of {listed(self._names)}.")

    def read(
        self,
        cells: pa.Array,
        misfits: Mapping[int, str],
        where: Callable[[int], str],
        number_reader: NumberReader,
        *,
        has_lost_type: bool,
    ) -> Array:
        """Return the name of each row's member, or None for a row that gets NaN.

        `misfits` says why a member, by its number, cannot read the file. `where` gives the place of a row.
        """
        if not len(cells):
            return self._name_by_number[:0]
        if pa.types.is_null(cells.type):
            cells = cells.cast(pa.string())
        if isinstance(arrow_content(cells.type), str):
            raise InputError(
                f"{where(0)}: it holds {cells.type}, which cannot name a member. "
                "Give --route a column of text or whole numbers."
            )
        coded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
        keys = [*arrow_scalars(coded.dictionary), None]
        key_indices = coded.indices.cast(pa.int64()).fill_null(len(keys) - 1).to_numpy()
        used, first_rows = np.unique(key_indices, return_index=True)
        numbers = np.zeros(len(keys), np.intp)
        for row, index in sorted(zip(first_rows.tolist(), used.tolist(), strict=True)):
            key = as_cell(keys[index], number_reader, has_lost_type=has_lost_type)
            try:
                numbers[index] = self._number(key, misfits)
            except InputError as error:
                raise InputError(f"{where(row)}: {error}") from None
        names: Array = self._name_by_number[numbers[key_indices]]
        return names

    def _number(self, key: Any, misfits: Mapping[int, str]) -> int:
        number = self._keys[key]
        if number == UNKNOWN:
            is_checked = isinstance(key, Cell) and self._unseen != "missing"
            if is_checked and (near_miss := self._keys.codebook.near_miss(key)):
                raise InputError(
                    f"no member is named {key!r:.60}, {near_miss}. Correct it, or pass --unseen missing to "
                    "give such rows to --default."
                )
            number = self._default_number
        if number == UNKNOWN:
            shown = key.item() if isinstance(key, np.generic) else key
            is_empty = is_missing(key) or (isinstance(key, Cell) and not key.text.strip())
            cause = "the key is missing" if is_empty else f"no member is named {shown!r:.60}"
            raise InputError(
                f"{cause}. Use one of {listed(self._names)}, or pass --default MEMBER or --default nan."
            )
        if number in misfits:
            raise InputError(f"the row goes to member {self._names[number]!r}. {misfits[number]}")
        return number
