"""Stored models to a container's header and blobs, and back. docs/artifacts.md lists the header's keys."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, get_args

from treecomp.artifact.container import Buffer, aligned_copy, to_json
from treecomp.artifact.metadata import NO_METADATA
from treecomp.artifact.stored_model import Origin, OutdatedCode, StoredModel, TargetCode, unpack_forest
from treecomp.compiler import ABI, Plan, Task
from treecomp.compiler.objects import Code, ObjectFile, Objects
from treecomp.errors import ArtifactError
from treecomp.forest import Array, Schema
from treecomp.importers.families import upgraded_schema
from treecomp.targets import Target

Json = dict[str, Any]
_ObjectList = tuple[tuple[str, str, Any], ...]  # Each object's stage, symbol, and blob or None.
_Value = TypeVar("_Value")

# What reading a field raises if it is absent, or has a form or a value that this release does not know.
_UNREADABLE = (KeyError, IndexError, TypeError, ValueError)


def encode(
    models: Iterable[StoredModel], *, with_objects: bool = True, **header: Any
) -> tuple[bytearray, list[Buffer]]:
    """Return the models' header and blobs. Outdated code is left out.

    The header is JSON text, which takes far less memory than dicts for thousands of models.
    Without objects, only their symbols are stored. That is for a reader who has the kernels elsewhere.
    """
    encoder = _Encoder(with_objects)
    text = bytearray(to_json(header | {"models": []}).removesuffix(b"]}"))
    for index, model in enumerate(models):
        if index:
            text += b","
        text += to_json(encoder.model(model))
    text += b"]}"
    return text, encoder.blobs


def decode(
    header: Json, blobs: Sequence[Any], origin: Origin, name: str, *, with_objects: bool = True
) -> list[StoredModel]:
    """Return a container's models. Errors call it `name`. Without objects, each has only its symbol."""
    decoder = _Decoder(blobs, origin, with_objects)
    try:
        return [decoder.model(fields) for fields in header["models"]]
    except _UNREADABLE as error:
        raise ArtifactError(
            f"{name} holds no model that this release can read ({error!r}). Upgrade treecomp, or rebuild it."
        ) from error


class _Encoder:
    def __init__(self, with_objects: bool) -> None:
        self.blobs: list[Buffer] = []
        self._with_objects = with_objects
        self._object_blobs: dict[bytes, int] = {}  # Models share most of their objects.

    def model(self, model: StoredModel) -> Json:
        return {
            "schema": model.schema.to_json(),
            "metadata": model.metadata,
            "forest": self._add(model.packed_forest),
            "builds": [self._code(code) for code in model.code],
        }

    def _code(self, code: TargetCode) -> Json:
        blobs = {
            "tables": self._add(code.plan.tables),
            "packed_tree_code": self._add(code.plan.packed_tree_code),
        }
        return {
            "abi": ABI,
            "target": code.target.to_json(),
            "plan": code.plan.to_json() | blobs,
            "code": [(stage, file.symbol, self._add_object(file)) for stage, file in code.objects.items()],
        }

    def _add(self, blob: Buffer) -> int:
        self.blobs.append(blob)
        return len(self.blobs) - 1

    def _add_object(self, file: Code) -> int | None:
        if not self._with_objects:
            return None
        if file.content not in self._object_blobs:
            self._object_blobs[file.content] = self._add(file.content)
        return self._object_blobs[file.content]


class _Decoder:
    def __init__(self, blobs: Sequence[Array], origin: Origin, with_objects: bool) -> None:
        self._blobs = blobs
        self._origin = origin
        self._with_objects = with_objects
        self._objects_by_list: dict[_ObjectList, Objects] = {}

    def model(self, fields: Json) -> StoredModel:
        """Decode a model, skipping any build that this release cannot read: its forest can be compiled."""
        current = []
        outdated = []
        for build in fields["builds"]:
            with suppress(*_UNREADABLE):
                task = build["plan"]["shape"]["task"]
                if task not in get_args(Task):
                    continue
                if build["abi"] == ABI:
                    current.append(self._code(build))
                elif build["abi"] < ABI:
                    outdated.append(OutdatedCode(Target.from_json(build["target"]), task))
        packed_forest = self._kept(fields["forest"])
        schema = upgraded_schema(Schema.from_json(fields["schema"]), lambda: unpack_forest(packed_forest))
        metadata = fields.get("metadata", NO_METADATA)
        return StoredModel(schema, packed_forest, tuple(current), tuple(outdated), metadata)

    def _code(self, build: Json) -> TargetCode:
        stored = build["plan"]
        plan = Plan.from_json(stored, self._kept(stored["tables"]), self._kept(stored["packed_tree_code"]))
        plan = replace(plan, config=_shared(plan.config), features=_shared(plan.features))
        target = _shared(Target.from_json(build["target"]))
        return TargetCode(target, plan, self._objects(tuple(map(tuple, build["code"]))), self._origin)

    def _objects(self, listed: _ObjectList) -> Objects:
        if listed not in self._objects_by_list:
            self._objects_by_list[listed] = {
                stage: ObjectFile(symbol, _shared(self._blobs[blob].tobytes()) if self._with_objects else b"")
                for stage, symbol, blob in listed
            }
        return self._objects_by_list[listed]

    def _kept(self, blob: int) -> Array:
        """Return a blob to keep. A view of a cache entry would keep its index alive, which can be large."""
        return self._blobs[blob] if self._origin == "artifact" else aligned_copy(self._blobs[blob])


@functools.lru_cache(maxsize=256)
def _shared(value: _Value) -> _Value:
    """Return the first of equal values, so that the models of many containers hold one copy."""
    return value
