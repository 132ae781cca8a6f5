"""Link a model's kernels, each to those that it calls."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from treecomp.compiler.objects import ObjectFile, Objects
from treecomp.runtime.linking.linkers import link_object

_CALLING_STAGES = {"sparse_masks", "driver", "ensemble"}  # They call earlier stages by name.
# The further functions of a stage, whose names are its main one's plus these.
_FURTHER_FUNCTIONS = {
    "driver": ["_matrix"],
    "ensemble": ["_routed", "_sort"],
    "entry": ["_ensemble"],
    "readers": ["_lists", "_arrays", "_arrow"],
}


def link(objects: Objects) -> Mapping[str, int]:
    """Return the functions' addresses by stage. The host must be able to run the code."""
    return _addresses(tuple(objects.items()))


@functools.cache
def _addresses(stages: tuple[tuple[str, ObjectFile], ...]) -> Mapping[str, int]:
    by_stage: dict[str, int] = {}
    by_symbol: dict[str, int] = {}
    for stage, (symbol, content) in stages:
        suffixes = ["", *_FURTHER_FUNCTIONS.get(stage, [])]
        imports = tuple(by_symbol.items()) if stage in _CALLING_STAGES else ()
        exported = _link_once(content, tuple(symbol + suffix for suffix in suffixes), imports)
        for suffix in suffixes:
            by_stage[stage + suffix] = exported[symbol + suffix]
        by_symbol[symbol] = exported[symbol]
    return by_stage


@functools.cache
def _link_once(
    content: bytes, exports: tuple[str, ...], imports: tuple[tuple[str, int], ...]
) -> Mapping[str, int]:
    return link_object(content, exports, dict(imports))
