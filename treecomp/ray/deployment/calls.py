"""What the driver does with a call's rows before it sends any: open them and check them."""

from __future__ import annotations

from typing import Any

from treecomp.calls.trainer_options import Options
from treecomp.inputs.kinds.dicts import DictRows
from treecomp.inputs.kinds.object_matrix import ObjectRows
from treecomp.ray.deployment.routing import open_routed
from treecomp.ray.deployment.shards import ShardableInput, open_input
from treecomp.ray.methods import ShardOptions, split_options
from treecomp.runtime.members import Members


def open_call(members: Members, X: Any, options: Options) -> tuple[ShardableInput, ShardOptions]:
    """Return the rows and the options, ready to be cut into shards. `options` are from `checked_values`."""
    if "keys" in options:
        return open_routed(X, options, members)
    data = open_input(X, members.schemas_by_names, options["columns"])
    if members.names is None and isinstance(data.rows, DictRows | ObjectRows):
        # Here an error gives the row's index in the whole.
        data.rows.select(members.schemas[0], (), options["columns"])
    return data, split_options(options, members, data.rows.count)
