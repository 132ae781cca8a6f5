"""Let the general path hash labels in native code too. Where few recur, NumPy is slower than CatBoost."""

from __future__ import annotations

import functools
from typing import Any

from treecomp.forest import Array
from treecomp.inputs.content import Kind
from treecomp.inputs.labels.open_codebooks import HASHES
from treecomp.inputs.labels.rule import Encoding
from treecomp.inputs.request import Reading, Request
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, FieldTable, Read

# A category's labels may be of any kind.
_FIELD = Field(
    Request(0, Reading(encoding=Encoding(HASHES))), Kind.CATEGORY, is_label_feature=True, is_read=True
)


def lend_native_hashes(addresses: Addresses) -> None:
    """Give `HASHES` the reader of one column. Any model's will do, since linked code is never dropped."""
    if HASHES.hash_natively or not cpython.is_supported():
        return

    @functools.cache
    def reader() -> Read:
        """Return the reader, which is made when labels first come, since that may compile it."""
        table = FieldTable(addresses, [_FIELD])
        return table.reader("readers_arrays", unwrap=[id(_unwrap)], is_category=[False])

    def hash_all(labels: Any) -> Array | None:
        hashes = reader()((len(labels), [labels], None, None))
        return None if hashes is None else hashes[:, 0]

    HASHES.hash_natively = hash_all


def _unwrap(chunks: Any) -> tuple[Any, ...] | None:
    from treecomp.runtime.small_calls.readers.arrow import storages_of

    storages = storages_of(_FIELD, chunks.type)
    return None if storages is None else (chunks.__arrow_c_stream__(), *storages)
