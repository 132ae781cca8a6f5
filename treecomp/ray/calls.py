"""What the driver does with a call's rows before it sends any: open them, check them, and warn."""

from __future__ import annotations

from typing import Any

from treecomp.errors import InputError
from treecomp.inputs import Rows
from treecomp.inputs.dicts import DictRows
from treecomp.inputs.object_matrix import ObjectRows
from treecomp.inputs.shared_codes import check_shared_codes
from treecomp.ray.methods import ShardOptions, split_options, weighted_members
from treecomp.ray.routing import open_routed
from treecomp.ray.shards import ShardableInput, open_input
from treecomp.runtime.members import Members
from treecomp.trainer_options import Options


def open_call(members: Members, method: str, X: Any, options: Options) -> tuple[ShardableInput, ShardOptions]:
    """`options` are from `checked_values`."""
    if method == "predict_routed":  # Each row is read by one member alone, so no codes conflict.
        return open_routed(X, options, members)
    data = open_input(X, members.schemas, options["columns"])
    if members.names is not None:
        _warn_of_conflicting_codes(members, method, data.rows, options)
    elif isinstance(data.rows, DictRows | ObjectRows):  # Here an error gives the row's number in the whole.
        data.rows.select(members.schemas[0], (), options["columns"])
    return data, split_options(options, members, data.rows.count)


def _warn_of_conflicting_codes(members: Members, method: str, rows: Rows, options: Options) -> None:
    """Warn here as an ensemble does: the workers' warnings reach only their logs."""
    weighted = dict.fromkeys(weighted_members(members, options).schemas)
    fitting = []
    for schema in weighted if method == "explain" else dict.fromkeys(members.schemas):
        if not (schema.category_labels or schema.has_labels):
            continue
        try:
            rows.select(schema, (), options["columns"], options["unseen"])
            fitting.append(schema)
        except InputError:
            if schema in weighted:
                return  # The workers name the member that the rows do not fit.
    check_shared_codes(rows, fitting, options["columns"])
