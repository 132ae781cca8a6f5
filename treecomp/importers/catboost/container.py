"""The parts of a .cbm file: `CBM1`, the core, and then a table for each base of its CTRs.

Each is a FlatBuffer after its size. The enumerations here have the fields' positions in CatBoost's schema.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from treecomp.errors import UnsupportedModelError, require
from treecomp.importers.catboost.flatbuffers import Table
from treecomp.importers.fields import ByteReader, refuse_unknown, unknown

SIGNATURE = b"CBM1"
_FORMAT = "FlabuffersModel_v1"  # So spelt.
_CTR_PART = "static_provider_v1"
_LONG_SIZE = 0xFFFFFFFF  # In place of a size, it says that one of eight bytes follows.


class _Core(IntEnum):
    FORMAT = 0
    BODY = 1
    METADATA = 2
    PART_NAMES = 3


class Body(IntEnum):
    OUTPUT_COUNT = 0
    TESTS = 1  # Per split or node: the index of its test.
    TREE_SIZES = 2
    TREE_STARTS = 3
    CATEGORY_FEATURES = 4
    FLOAT_FEATURES = 5
    ONE_HOT_FEATURES = 6
    CTR_FEATURES = 7
    LEAF_VALUES = 8
    LEAF_WEIGHTS = 9
    STEPS = 10
    NODE_VALUES = 11
    TEXT_FEATURES = 12
    ESTIMATED_FEATURES = 13
    SCALE = 14
    BIAS = 15
    BIAS_BY_OUTPUT = 16
    REPACKED_TESTS = 17  # A copy of the tests, for CatBoost's own speed.
    EMBEDDING_FEATURES = 18


class ModelFile(NamedTuple):
    body: Table
    metadata: dict[str, str]
    ctr_tables: list[Table]


def read_container(data: bytes) -> ModelFile:
    reader = ByteReader(memoryview(data)[len(SIGNATURE) :])
    core = _read_table(reader)
    version = core.text(_Core.FORMAT)
    require(version.startswith("Fla"), "it does not name its format")
    refuse_unknown([version], [_FORMAT], "format")
    body = core.table(_Core.BODY)
    _refuse_other_features(body)
    if unknown_fields := core.fields_from(len(_Core)) + body.fields_from(len(Body)):
        raise unknown(f"a field with the number {unknown_fields[0]}")

    ctr_tables: list[Table] = []
    for name in core.texts(_Core.PART_NAMES):
        refuse_unknown([name], [_CTR_PART], "part")
        ctr_tables += [_read_table(reader) for _ in range(_read_size(reader))]
    metadata = {pair.text(0): pair.text(1) for pair in core.tables(_Core.METADATA)}
    return ModelFile(body, metadata, ctr_tables)


def _refuse_other_features(body: Table) -> None:
    """Refuse text and embedding features, and the estimated ones that are computed from those."""
    kinds = {
        Body.TEXT_FEATURES: "text",
        Body.EMBEDDING_FEATURES: "embedding",
        Body.ESTIMATED_FEATURES: "estimated",
    }
    for field, kind in kinds.items():
        if body.tables(field):
            raise UnsupportedModelError(
                f"This CatBoost model has {kind} features, which take more than trees to score. "
                "Predict with CatBoost, or train it on numeric and categorical features alone."
            )


def _read_table(reader: ByteReader) -> Table:
    return Table.root(reader.take(_read_size(reader), "a table"))


def _read_size(reader: ByteReader) -> int:
    size = int.from_bytes(reader.take(4, "a size"), "little")
    return reader.count("a size") if size == _LONG_SIZE else size
