"""Carry shards and results between processes whose libraries may differ."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

import numpy as np
from ray import cloudpickle

from treecomp.forest import Array


class Parcel(NamedTuple):
    """A pickle that its receiver opens itself, and so can tell when it lacks a library for that."""

    pickled: bytes
    buffers: list[pickle.PickleBuffer]  # Ray passes these through the object store, without a further copy.

    @classmethod
    def of(cls, value: object) -> Parcel:
        file = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        pickler = _Pickler(file, protocol=5, buffer_callback=buffers.append)  # type: ignore[no-untyped-call]
        pickler.dump(value)  # type: ignore[no-untyped-call]
        return cls(file.getvalue(), buffers)

    def open(self) -> Any:
        return pickle.loads(self.pickled, buffers=self.buffers)


class _Pickler(cloudpickle.CloudPickler):
    """Pickles arrays for any NumPy. NumPy 2's own pickles name a private module that NumPy 1 lacks."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return super().reducer_override(value)  # type: ignore[no-untyped-call]
        axes = sorted(range(value.ndim), key=lambda axis: -abs(value.strides[axis]))  # As in memory.
        stored = value.transpose(axes)
        buffer = pickle.PickleBuffer(stored.ravel().view(np.uint8).data)
        return _array_from_buffer, (buffer, stored.dtype, stored.shape, axes)


def _array_from_buffer(buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...], axes: list[int]) -> Array:
    return np.ndarray(shape, dtype, buffer).transpose(np.argsort(axes))
