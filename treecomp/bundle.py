"""All that is stored of a model, in an artifact or the cache: its forest, and tables and code per target."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np

from treecomp.errors import ArtifactError
from treecomp.forest import Array, Forest, Link
from treecomp.plan import Plan, Shape
from treecomp.plan.layout import ABI, OLDEST_ABI
from treecomp.plan.shape import Lookup
from treecomp.runtime.linker import Code, Object
from treecomp.schema import Schema
from treecomp.store.container import Buffer, Container
from treecomp.targets import Target

Origin = Literal["compiled", "cache", "artifact"]


@dataclass(frozen=True, slots=True)
class Build:
    target: Target
    plan: Plan
    code: Code = field(repr=False)
    origin: Origin
    abi: int = ABI


@dataclass(frozen=True, eq=False)
class Bundle:
    schema: Schema
    packed_forest: Array = field(repr=False)  # Compressed: predicting does not need it.
    builds: tuple[Build, ...] = ()

    @classmethod
    def of(cls, forest: Forest) -> Bundle:
        packed = np.frombuffer(zlib.compress(forest.to_bytes(), 1), np.uint8)
        return cls(forest.schema, packed)

    @cached_property
    def forest(self) -> Forest:
        return Forest.from_bytes(zlib.decompress(self.packed_forest.data))


def encode(bundles: Iterable[Bundle], **header: Any) -> tuple[dict[str, Any], list[Buffer]]:
    """Return a container's header and blobs."""
    blobs: list[Buffer] = []
    code_numbers: dict[bytes, int] = {}

    def stored(blob: Buffer) -> int:
        blobs.append(blob)
        return len(blobs) - 1

    def stored_once(code: bytes) -> int:
        if code not in code_numbers:
            code_numbers[code] = stored(code)
        return code_numbers[code]

    def encode_build(build: Build) -> dict[str, Any]:
        plan = {each.name: getattr(build.plan, each.name) for each in fields(Plan)}
        return {
            "abi": build.abi,
            "target": build.target.to_json(),
            "plan": plan | {"shape": asdict(build.plan.shape), "tables": stored(build.plan.tables)},
            "code": [(stage, name, stored_once(code)) for stage, (name, code) in build.code.items()],
        }

    models = [
        {
            "schema": bundle.schema.to_json(),
            "forest": stored(bundle.packed_forest),
            "builds": [encode_build(build) for build in bundle.builds],
        }
        for bundle in bundles
    ]
    return header | {"models": models}, blobs


def decode(container: Container, origin: Origin, name: str = "A cache entry") -> list[Bundle]:
    """Code that this release cannot call is left out; the forest can be compiled again."""
    blobs, codes = container.blobs, {}

    def decode_build(build: dict[str, Any]) -> Build:
        plan, shape = build["plan"], build["plan"]["shape"]
        for _, _, number in build["code"]:
            if number not in codes:
                codes[number] = blobs[number].tobytes()
        changes = {
            "shape": Shape(**shape | {"link": Link(shape["link"]), "lookup": Lookup(shape["lookup"])}),
            "tables": blobs[plan["tables"]],
            "features": tuple(plan["features"]),
        }
        code = {stage: Object(symbol, codes[number]) for stage, symbol, number in build["code"]}
        return Build(Target.from_json(build["target"]), Plan(**plan | changes), code, origin, build["abi"])

    try:
        return [
            Bundle(
                Schema.from_json(model["schema"]),
                blobs[model["forest"]],
                tuple(decode_build(build) for build in model["builds"] if OLDEST_ABI <= build["abi"] <= ABI),
            )
            for model in container.header["models"]
        ]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ArtifactError(
            f"{name} holds no model that this release can read ({error!r}). Upgrade treecomp, or rebuild it."
        ) from error
