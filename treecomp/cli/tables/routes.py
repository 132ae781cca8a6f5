"""Find the member that each row of a file is routed to, and report the line of a row that has none.

Which member a key names is decided by `MemberKeys`, as for a data frame. A text file only adds ways to spell
a key: padding, and the "412.0" that programs write for 412 in a column with gaps.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from treecomp.cache.sources import Name
from treecomp.cli.tables.options import warn
from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.inputs.arrow import arrow_content, arrow_scalars
from treecomp.inputs.labels import is_missing
from treecomp.inputs.names import listed
from treecomp.runtime.ensemble.keys import UNKNOWN, MemberKeys

_ZERO_FRACTION = re.compile(r"(-?\d+)[.,]0+")


class RouteReader:
    def __init__(self, names: Sequence[Name], default: str | None) -> None:
        """`default` is the text of --default."""
        self._names = names
        self._keys = MemberKeys(names)
        self._name_by_number = np.array([*names, None], object)
        self._default_number = self._find_default(default)
        self._by_loose_name = {_loose(str(name)): name for name in names}
        self._warns_of_near_miss = True

    def _find_default(self, default: str | None) -> int:
        if default is None:
            return UNKNOWN
        if self._keys[default] != UNKNOWN:  # First, because a member can be named "nan".
            return self._keys[default]
        if default.lower() == "nan":
            return len(self._names)
        raise InputError(f"--default {default!r} names no member. Use nan, or one of {listed(self._names)}.")

    def read(
        self, cells: pa.Array, misfits: Mapping[int, str], where: Callable[[int], str], *, is_text_file: bool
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
            key = self._respelt(keys[index]) if is_text_file else keys[index]
            try:
                numbers[index] = self._number(key, misfits)
            except InputError as error:
                raise InputError(f"{where(row)}: {error}") from None
            if self._warns_of_near_miss and (meant := self._nearly_named(key)) is not None:
                self._warns_of_near_miss = False
                warn(f"{where(row)}: {key!r} gets --default. If it means {meant!r}, write it so.")
        names: Array = self._name_by_number[numbers[key_indices]]
        return names

    def _respelt(self, cell: str | None) -> str | None:
        """Leading zeros stay: "007" and "7" can be two stores."""
        if cell is None or self._keys[cell] != UNKNOWN:
            return cell
        text = unicodedata.normalize("NFC", cell.strip())
        whole = _ZERO_FRACTION.fullmatch(text)
        return whole[1] if whole and self._keys[text] == UNKNOWN else text

    def _nearly_named(self, key: Any) -> Name | None:
        """A spreadsheet turns "007" into "7", and --default would hide that."""
        if isinstance(key, str) and self._keys[key] == UNKNOWN:
            return self._by_loose_name.get(_loose(key))
        return None

    def _number(self, key: Any, misfits: Mapping[int, str]) -> int:
        number = self._keys[key]
        if number == UNKNOWN:
            number = self._default_number
        if number == UNKNOWN:
            shown = key.item() if isinstance(key, np.generic) else key
            cause = (
                "the key is missing" if is_missing(key) or key == "" else f"no member is named {shown!r:.60}"
            )
            raise InputError(
                f"{cause}. Use one of {listed(self._names)}, or pass --default MEMBER or --default nan."
            )
        if number in misfits:
            raise InputError(f"the row goes to member {self._names[number]!r}. {misfits[number]}")
        return number


def _loose(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold().lstrip("0") or text
