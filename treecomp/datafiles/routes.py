"""Find the member that each row of a file is routed to, and report the line of a row that has none.

Which member a key names is decided by the rule for labels, whose labels are here the members' names.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from treecomp.building.sources import Name
from treecomp.datafiles.labels import as_cell
from treecomp.datafiles.numbers import NumberReader
from treecomp.errors import InputError, listed
from treecomp.forest import Array
from treecomp.inputs.kinds.arrow import arrow_content, factorize_arrow
from treecomp.inputs.labels.coder import ColumnCoder, RefusedRow
from treecomp.inputs.labels.distinct import Dictionary, Factorized
from treecomp.inputs.labels.rule import Cell, Finding, Unseen, is_missing
from treecomp.runtime.ensemble.keys import UNKNOWN, KeyEncoding, MemberKeys


@dataclass(frozen=True, kw_only=True)
class _FileKeys(KeyEncoding):
    """It applies the default, and its errors name the command's options."""

    default_index: int
    misfits: Mapping[int, str] = field(compare=False)  # Why a member, by its index, cannot read the file.

    def find_all(self, values: Sequence[Any]) -> None:
        return None

    def find(self, value: Any) -> Finding:
        code, error = super().find(value)
        if error:  # It could be several members' name.
            return Finding(code, f"it holds {error}")
        if code == UNKNOWN and (error := self._refusal_of_unknown(value)):
            return Finding(code, error)
        index = self.default_index if code == UNKNOWN else int(code)
        if index in self.misfits:
            error = f"the row goes to member {self.codebook.labels[index]!r}. {self.misfits[index]}"
        return Finding(index, error)

    def _refusal_of_unknown(self, key: Any) -> str:
        """Return why a key that names no member cannot go to the default, or "" if it can."""
        is_checked = isinstance(key, Cell) and self.unseen != "missing"
        if is_checked and (near_miss := self.codebook.near_miss(key)):
            remedy = "Correct it, or pass --unseen missing to give such rows to --default."
            return f"no member is named {key!r:.60}, {near_miss}. {remedy}"
        if self.default_index != UNKNOWN:
            return ""
        shown = key.item() if isinstance(key, np.generic) else key
        is_empty = is_missing(key) or (isinstance(key, Cell) and not key.text.strip())
        cause = "the key is missing" if is_empty else f"no member is named {shown!r:.60}"
        return (
            f"{cause}. Use one of {listed(self.codebook.labels)}, or pass --default MEMBER or --default nan."
        )


class RouteReader:
    def __init__(self, names: Sequence[Name], default: str | None, unseen: Unseen) -> None:
        """`default` is the text of --default."""
        keys = MemberKeys(names)
        default_index = UNKNOWN if default is None else keys.index_of(default)
        if default is not None and default_index == UNKNOWN:  # A member can be named "nan".
            if default.lower() != "nan":
                raise InputError(
                    f"--default {default!r} names no member. Use nan, or one of {listed(names)}."
                )
            default_index = len(names)
        self._encoding = _FileKeys(keys.encoding.codebook, unseen, default_index=default_index, misfits={})
        self._name_by_index = np.array([*names, None], object)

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

        `misfits` says why a member, by its index, cannot read the file. `where` gives the place of a row.
        """
        if not len(cells):
            return self._name_by_index[:0]
        if isinstance(arrow_content(cells.type), str):
            raise InputError(
                f"{where(0)}: it holds {cells.type}, which cannot name a member. "
                "Give --route a column of text or whole numbers."
            )
        indices, stored = factorize_arrow(cells).compacted()
        keys = [as_cell(key, number_reader, has_lost_type=has_lost_type) for key in stored.values()[:-1]]
        coder = ColumnCoder([replace(self._encoding, misfits=misfits)])
        try:
            members = coder.codes(Factorized(indices, Dictionary.of(keys)))[:, 0]
        except RefusedRow as refusal:
            raise InputError(f"{where(refusal.row)}: {refusal}") from None
        return self._name_by_index.take(members.astype(np.intp))
