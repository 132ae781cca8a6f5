"""NumPy's npy format, a few megabytes at a time."""

import sys
from collections.abc import Iterator, Sequence
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecomp.datafiles.source import DataFile
from treecomp.errors import InputError, listed
from treecomp.forest import Schema

BATCH_BYTES = 1 << 23

# Windows itself refuses to map more than a file holds.
_DAMAGE_ERRORS = (ValueError, OverflowError, TokenError, *([OSError] if sys.platform == "win32" else []))


def read_npy(file: DataFile) -> Iterator[tuple[NDArray[Any], float]]:
    """Yield batches of rows, each with the fraction of the file that has been read after it."""
    array = _mapped(file)
    batch_rows = max(BATCH_BYTES // max(array[:1].nbytes, 1), 1)
    for start in range(0, max(len(array), 1), batch_rows):
        # Mapped anew each time, so that the pages of earlier batches are released.
        rows = _mapped(file)[start : start + batch_rows]
        yield rows, (start + len(rows)) / max(len(array), 1)


def split_keys(file: DataFile, rows: NDArray[Any], route: str, schemas: Sequence[Schema]) -> tuple[Any, Any]:
    """Return the rows and the column of --route, which stays among them only if a model names it."""
    names = list(rows.dtype.names or (f"column_{column + 1}" for column in range(rows.shape[-1])))
    if route not in names:
        raise InputError(
            f"{file.name}: --route needs one column called {route!r}, and the file has {listed(names)}."
        )
    if not rows.dtype.names:
        return np.delete(rows, names.index(route), axis=1), rows[:, names.index(route)]
    is_feature = any(route in (schema.feature_names or ()) for schema in schemas)
    return rows if is_feature else rows[[name for name in names if name != route]], rows[route]


def _mapped(file: DataFile) -> NDArray[Any]:
    try:
        array = np.asarray(np.load(file.path, mmap_mode="r"))
    except _DAMAGE_ERRORS as error:
        raise InputError(
            f"{file.name} is a cut or damaged npy file, or holds pickled objects, which are never loaded "
            f"({error}). Save an array of numbers again."
        ) from error
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise InputError(f"{file.name} holds an array of shape {array.shape}. Save rows by columns.")
    is_one_row = array.ndim == 1 and array.size and not array.dtype.names
    return array[np.newaxis] if is_one_row else array
