"""Link a model's kernels, each to those that it calls."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from itertools import takewhile

from treecomp.compiler.objects import Code, Objects
from treecomp.runtime.linking.linkers import link_object

_CALLING_STAGES = {"sparse_masks", "driver", "ensemble"}  # They call earlier stages by name.
# The further functions of a stage, whose names are its main one's plus these.
_FURTHER_FUNCTIONS = {
    "driver": ["_matrix"],
    "ensemble": ["_routed", "_sort"],
    "readers": ["_lists", "_arrays", "_arrow"],
    "threads": ["_start", "_finish", "_serve", "_driver", "_matrix"],
}
_STAGE_OF_FUNCTION = {stage + suffix: stage for stage, each in _FURTHER_FUNCTIONS.items() for suffix in each}


def link(objects: Objects) -> Mapping[str, int]:
    """Return the functions' addresses by stage. The host must be able to run the code.

    A stage is linked when an address in it is first looked up, so nothing is compiled for one that is unused.
    """
    return _Addresses.shared(tuple(objects.items()))


class _Addresses(dict[str, int]):
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    @staticmethod
    @functools.cache
    def shared(stages: tuple[tuple[str, Code], ...]) -> _Addresses:
        return _Addresses(dict(stages))

    def __missing__(self, function: str) -> int:
        stage = _STAGE_OF_FUNCTION.get(function, function)
        code = self._objects[stage]
        suffixes = ["", *_FURTHER_FUNCTIONS.get(stage, [])]
        callees = takewhile(stage.__ne__, self._objects) if stage in _CALLING_STAGES else ()
        imports = tuple((self._objects[callee].symbol, self[callee]) for callee in callees)
        exported = _link_once(code.content, tuple(code.symbol + suffix for suffix in suffixes), imports)
        for suffix in suffixes:
            self.setdefault(stage + suffix, exported[code.symbol + suffix])
        return self[function]


@functools.cache
def _link_once(
    content: bytes, exports: tuple[str, ...], imports: tuple[tuple[str, int], ...]
) -> Mapping[str, int]:
    return link_object(content, exports, dict(imports))
