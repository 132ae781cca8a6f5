"""Search an estimator's attributes and containers, whatever their classes, as `copy.deepcopy` would."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

# Values that hold nothing, or that a copy shares with its original.
_ATOMS = (str, bytes, int, float, type(None), np.generic, type, FunctionType, ModuleType)


class Found(NamedTuple):
    path: str  # How Python would reach it from the root, such as ".steps[1][1]".
    value: Any


def find(root: object, is_wanted: Callable[[object], bool]) -> list[Found]:
    """Return each wanted object once, by its shortest path. The search does not go into them."""
    found = []
    seen = {id(root): root}  # It holds the objects, so that no id is used again.
    pending = deque([Found("", root)])
    while pending:
        path, value = pending.popleft()
        if is_wanted(value):
            found.append(Found(path, value))
            continue
        for step_format, key, part in _parts(value):
            if not isinstance(part, _ATOMS) and id(part) not in seen:
                seen[id(part)] = part
                pending.append(Found(path + step_format.format(key), part))
    return found


def _parts(value: Any) -> Iterator[tuple[str, object, object]]:
    """Yield what the value holds: a format for the step that leads there, the key to fill in, the part."""
    if isinstance(value, _ATOMS):
        return
    if isinstance(value, dict):
        yield from (("[{!r}]", key, part) for key, part in value.items())
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from (("[{}]", index, part) for index, part in enumerate(value))
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from (("{}", list(index), part) for index, part in np.ndenumerate(value))
    yield from ((".{}", name, part) for name, part in getattr(value, "__dict__", {}).items())
    value_type: type = type(value)
    for slot in _slots(value_type):
        with suppress(AttributeError):  # It was never set.
            yield ".{}", slot.__name__, slot.__get__(value)


@functools.lru_cache(maxsize=256)
def _slots(value_type: type) -> list[MemberDescriptorType]:
    """Return a type's slots, and the like in built-in types, such as the function of a `partial`."""
    members = [member for base in value_type.__mro__ for member in vars(base).values()]
    return [member for member in members if isinstance(member, MemberDescriptorType)]
