"""A dict of limited size, for what is costly to make: for each layout of input, or each unpickled model."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_SHARE_KEPT = 0.95  # Of the limit, once that is passed. The room saves a sweep for each later entry.
_random = random.Random(0)  # The module's own generator is the user's to seed.


class BoundedCache(dict[_Key, _Value]):
    """When it is full, it forgets entries at random. Forgetting the oldest would always miss on a long cycle.

    It takes no lock, which a fork could leave held. At worst, racing threads make a value twice.
    """

    def __init__(self, limit: int, make: Callable[[_Key], _Value] | None = None) -> None:
        """`limit` is on the sum of the entries' sizes. With `make`, looking up a new key adds its value."""
        self._limit = limit
        self._make = make
        self._sizes: dict[_Key, int] = {}
        self._total_size = 0

    def __missing__(self, key: _Key) -> _Value:
        if self._make is None:
            raise KeyError(key)
        return self.add(key, self._make(key))

    def add(self, key: _Key, value: _Value, size: int = 1) -> _Value:
        """Keep the value, whatever its size, and return it."""
        self._total_size += size - self._sizes.pop(key, 0)
        if self._total_size > self._limit:
            others = list(self._sizes.copy().items())
            _random.shuffle(others)
            total_size = size + sum(other_size for _, other_size in others)
            while others and total_size > _SHARE_KEPT * self._limit:
                other, other_size = others.pop()
                self.pop(other, None)
                self._sizes.pop(other, None)
                total_size -= other_size
            self._total_size = total_size
        self._sizes[key] = size
        self[key] = value
        return value
