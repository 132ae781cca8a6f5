"""Cut a routed call into shards. The driver checks every key before any work is sent."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.calls.trainer_options import Options
from treecomp.forest import Array
from treecomp.inputs.kinds.dicts import is_list_of_dicts
from treecomp.ray.deployment.shards import ShardableInput, open_input, open_unlike_dicts
from treecomp.ray.methods import ShardOptions
from treecomp.runtime.ensemble.keys import MemberKeys, take_keys_from_dicts
from treecomp.runtime.members import Members


def open_routed(X: Any, options: Options, members: Members) -> tuple[ShardableInput, ShardOptions]:
    """Return the input and its options for each shard.

    A frame's column of keys travels with its rows. Other keys travel as the names that they find.
    """
    assert members.names is not None
    member_keys = MemberKeys(members.names)
    default_index = member_keys.default_index(options["default"])
    columns = options["columns"]
    X, keys = take_keys_from_dicts(X, options["keys"], columns)

    key_column = keys if isinstance(keys, str) else None
    if is_list_of_dicts(X) and columns == "name":
        data = open_unlike_dicts(X, members.schemas_by_names)
    else:
        data = open_input(X, members.schemas_by_names, columns, key_column=key_column)
    indices = member_keys.indices_for(data.rows, keys, default_index)
    if key_column is not None:
        return data, ShardOptions(options, {})
    return data, ShardOptions(options | {"keys": None}, {"keys": _names_of(indices, member_keys)})


def _names_of(indices: Array, member_keys: MemberKeys) -> Array:
    """Return the name of each row's member, with None for a row that gets NaN."""
    names: list[Any] = list(member_keys.names)
    if (indices == len(names)).any():
        names.append(None)
    has_mixed_types = len({type(name) for name in names}) > 1
    # NumPy would turn the numbers among mixed names into text.
    name_array: Array = np.array(names, object if has_mixed_types else None)
    return name_array[indices]
