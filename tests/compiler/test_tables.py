"""The buffer that a kernel's tables are laid out in."""

from dataclasses import fields

import numpy as np

from treecomp.compiler.tables import assemble
from treecomp.compiler.walk.tables import READING, WalkTables


def test_what_memory_held_between_fields_is_not_stored():
    def assembled(fill):
        readings = np.full(3 * READING.itemsize, fill, np.uint8).view(READING)
        for name in READING.names:
            readings[name] = 7
        empty = {each.name: [] if "element" in each.metadata else 0 for each in fields(WalkTables)}
        return assemble([WalkTables(**empty | {"readings": readings})]).tobytes()

    assert READING.itemsize > sum(READING[name].itemsize for name in READING.names)
    assert assembled(0xFF) == assembled(0)
