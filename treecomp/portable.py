"""What models and ensembles have in common: they hold their members, and travel as one container."""

from __future__ import annotations

import os
import pickle
from typing import Any, Self, SupportsIndex

from treecomp.artifact import container, streams
from treecomp.artifact.stored_model import Origin
from treecomp.cache.disk import Cache
from treecomp.errors import InputError
from treecomp.process.bounded_cache import BoundedCache
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.members import Members
from treecomp.targets import Target, Targets, parse_targets


class CompiledBase:
    def __init__(self, members: Members) -> None:
        self._members = members

    @property
    def target(self) -> Target:
        """Return the target of the code in use."""
        return self._members.target_in_use()

    @property
    def origin(self) -> Origin:
        """Return where the code in use came from: "compiled", "cache" or "artifact"."""
        return self._members.origin()

    def for_target(self, target: Targets) -> Self:
        """Return the same model with code for another target, or for a list of them."""
        return type(self)(self._members.retargeted(parse_targets(target)))

    def save(self, path: str | os.PathLike[str] | streams.Writable) -> None:
        """Write an artifact that `treecomp.load` opens on any machine.

        A path is replaced atomically. An open binary file is written at its position, and left open.
        """
        if isinstance(path, str | os.PathLike):
            self._members.save(path)
        elif callable(getattr(path, "write", None)):
            streams.write(path, self._members.pack())
        else:
            raise InputError(
                f"save takes a path or an open binary file, not a {type(path).__name__}. "
                "To get bytes, save to an io.BytesIO."
            )

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        data = self._members.pack(keep=True).data  # Ray pickles an argument anew for every task.
        buffer = pickle.PickleBuffer(data.data) if int(protocol) >= 5 else data.tobytes()
        return _arrive, (type(self), buffer, self._members.jit)

    def __getstate__(self) -> tuple[bytes, bool]:
        """Return the model as plain data. skops saves this, and never calls `__reduce_ex__`."""
        return self._members.pack().data.tobytes(), self._members.jit

    def __setstate__(self, state: tuple[bytes, bool]) -> None:
        data, jit = state
        type(self).__init__(self, members_of(_arrive(type(self), data, jit)))


def members_of(compiled: CompiledBase) -> Members:
    """Return what a model or an ensemble holds. It is no attribute, since those are public for ever."""
    return compiled._members


def check_compiled(value: object, expectation: str) -> None:
    """Refuse anything but a model or an ensemble, with a message that starts with `expectation`."""
    if not isinstance(value, CompiledBase):
        raise InputError(f"{expectation}, not a {type(value).__name__}. Call treecomp.compile first.")


# What a model that has scored a frame holds besides its container, as measured.
_BYTES_PER_MEMBER = 32 << 10
_BYTES_PER_LABEL = 200
_TREE_CODE_EXPANSION = 4  # From its compressed size.

# The models that were unpickled lately, ready to run. Ray unpickles an argument anew for every task.
_recent_arrivals: BoundedCache[tuple[str, bool, Target], CompiledBase] = BoundedCache(1 << 30)


def _linked_size(members: Members) -> int:
    """Return roughly how many bytes they hold once they have run."""
    size = members.pack().data.size
    for stored in members.stored:
        label_count = sum(len(labels or ()) for labels in stored.schema.category_labels or ())
        packed_code_size = max((code.plan.packed_tree_code.size for code in stored.code), default=0)
        size += _BYTES_PER_MEMBER + _BYTES_PER_LABEL * label_count + _TREE_CODE_EXPANSION * packed_code_size
    return size


@in_default_float_mode
def _arrive(kind: type[CompiledBase], buffer: container.Buffer, jit: bool) -> CompiledBase:
    """Return the model in a pickle. Pickles name this function, so it keeps its place and parameters.

    It is no method: cloudpickle would send that by value, with a copy of `_recent_arrivals`.
    """
    key = container.stored_digest(buffer), jit, Target.host()
    model = _recent_arrivals.get(key)
    if model is None:
        view = memoryview(buffer)  # type: ignore[arg-type]
        # Native code trusts its tables, so memory that its owner may write again is copied.
        unchanging = view if memoryview(view.obj).readonly else view.tobytes()
        name = "The pickled model"
        model = kind(Members.unpack(container.unpack(unchanging, name=name), name, Cache.open(True), jit=jit))
        _recent_arrivals.add(key, model, _linked_size(members_of(model)))
    return model
