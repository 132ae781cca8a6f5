"""Run a list of operations in NumPy, with a bool for each row."""

import numpy as np

from treecomp.compiler.machine.operations import REGISTER_COUNT, Kind


def run_operations(operations, masks):
    """Run up to the first RETURN. `masks` and the result have a vector for each offset."""
    registers = dict.fromkeys(range(REGISTER_COUNT))
    planes = {}
    for kind, target, first, second, offset in operations.tolist():
        match kind:
            case Kind.LOAD:
                registers[target] = masks[offset]
            case Kind.AND_INPUT:
                registers[target] = registers[first] & masks[offset]
            case Kind.OR_INPUT:
                registers[target] = registers[first] | masks[offset]
            case Kind.SELECT:
                assert second != target and not (registers[second] & ~registers[first]).any()
                registers[target] = np.where(masks[offset], registers[first], registers[second])
            case Kind.MOVE:
                registers[target] = registers[first]
            case Kind.XOR:
                registers[target] = registers[target] ^ registers[first]
            case Kind.CLEAR:
                registers[target] = np.zeros_like(next(iter(masks.values())))
            case Kind.STORE:
                planes[offset] = registers[first]
            case Kind.XOR_OUTPUT:
                planes[offset] = planes[offset] ^ registers[first]
            case Kind.RETURN:
                return planes
    raise AssertionError("no RETURN")
