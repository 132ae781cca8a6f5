"""A plan: a model's tables for one configuration, and what the runtime must know to call its code."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.model_tables import ModelTables
from treecomp.forest import Array, Link


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    config: KernelConfig
    tables: Array
    packed_tree_code: Array  # Compressed, since it must be copied to executable memory anyway.
    features: tuple[int, ...]  # The feature that each of the kernels' columns stands for.
    output_count: int
    result_dtype: str
    iteration_count: int
    default_iteration_count: int  # Where a call stops unless told otherwise.
    row_seconds: float  # A rough cost in large batches, by which work is cut up.
    sparse_row_seconds: float  # The same with `config.sparse`, apart from the stored entries.
    single_row_seconds: float  # The same for a call with one dense row.
    block_seconds: float  # What a block costs however few its rows.
    row_kernel_below: int  # As in `ModelTables`.
    cold_row_kernel_below: int  # The same for a member of an ensemble, whose tables come from main memory.

    def tree_code(self) -> bytes:
        """Return the machine code of the model's own trees, which the kernels call."""
        return zlib.decompress(self.packed_tree_code.data)

    def width(self, *, raw: bool, iterations: range | None = None) -> int:
        """Count a row's values in the result. Only leaf numbers depend on the iterations, and need them."""
        match self.config.task:
            case "scores":
                return 1 if self.config.link is Link.ARGMAX and not raw else self.output_count
            case "explain" | "background":
                return self.output_count * (len(self.features) + 1)
            case "interactions":  # Among the columns. A call chooses its own features.
                return self.output_count * (len(self.features) + 1) ** 2
            case "leaves":
                assert iterations is not None
                first_trees = ModelTables.read_array(self.tables, "first_trees", self.iteration_count + 1)
                return int(first_trees[iterations.stop] - first_trees[iterations.start])

    def to_json(self) -> dict[str, Any]:
        """Return all but the tables and the tree code."""
        names = [name for name in self.__slots__ if name not in ("config", "tables", "packed_tree_code")]
        plain = {name: getattr(self, name) for name in names}
        return plain | {"shape": self.config.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any], tables: Array, packed_tree_code: Array) -> Plan:
        values: dict[str, Any] = stored | {
            "tables": tables,
            "packed_tree_code": packed_tree_code,
            "features": tuple(stored["features"]),
        }
        return cls(config=KernelConfig.from_json(values.pop("shape")), **values)


def pack_tree_code(tree_code: Array) -> Array:
    return np.frombuffer(zlib.compress(tree_code.data, level=1), np.uint8)
