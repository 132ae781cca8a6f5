"""Data files, read and written in bounded memory. pyarrow is imported only when a file is opened."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from treecomp.datafiles.options import ReadOptions
from treecomp.forest import Forest, Schema

__all__ = ["ReadOptions", "read_batches"]


def read_batches(
    path: str | os.PathLike[str],
    schemas: Sequence[Schema],
    options: ReadOptions | None = None,
    forests: Sequence[Forest] = (),
) -> Iterator[Any]:
    """Yield the rows of a file, a folder or a glob, in batches that each of those models takes.

    "-" is standard input. A batch is an array for an npy file. Otherwise it is a frame of just the
    models' columns. There is always at least one batch. `forests` are those of the models that hash labels.
    """
    from treecomp.datafiles.parts import find_parts
    from treecomp.datafiles.reading import read_parts

    parts = find_parts([os.fspath(path)])
    return (batch.rows for batch in read_parts(parts, schemas, options or ReadOptions(), forests=forests))
