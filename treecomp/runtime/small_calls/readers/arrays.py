"""The reader of a dict of NumPy arrays, which is how Ray Data hands over a batch."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.forest import Array
from treecomp.inputs.kinds.dicts import plain_dict
from treecomp.runtime.small_calls.readers.columns import ColumnFiller, most_rows, numpy_source
from treecomp.runtime.small_calls.readers.fields import Addresses, Field, Reader


def arrays_reader(
    addresses: Addresses, fields: Sequence[Field], keys: Sequence[Hashable], example: Mapping[Any, Any]
) -> Reader | None:
    field_keys = tuple(keys[field.position] for field in fields)
    sources = {}
    for number, key in enumerate(field_keys):
        source = numpy_source(example[key], position=number)
        if source is None:
            return None
        sources[number] = source
    filler = ColumnFiller(addresses, "readers_arrays", fields, sources)
    row_limit = most_rows(fields)

    def read(columns: Mapping[Any, Any]) -> Array | None:
        arrays: list[Any] = list(map(plain_dict(columns).get, field_keys))
        first = arrays[0]
        if type(first) is not np.ndarray or first.size > row_limit:
            return None
        return filler.read(arrays, first.size)

    return Reader((field_keys, tuple(sources.values())), read)
