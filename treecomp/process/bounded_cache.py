"""A dict of limited size, for what is costly to make for each layout of input."""

from __future__ import annotations

import random
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_random = random.Random(0)  # The module's own generator is the user's to seed.


class BoundedCache(dict[_Key, _Value]):
    """When it is full, it forgets an entry at random. Threads share it without a lock.

    Forgetting the oldest would miss every time on a cycle of one key more than it holds.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def add(self, key: _Key, value: _Value) -> _Value:
        """Keep the value, and return it."""
        while len(keys := list(self)) >= self._limit:
            self.pop(_random.choice(keys), None)
        self[key] = value
        return value
