"""Tell what kind of data a caller gave."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.inputs.matrix import MatrixRows
from treecomp.inputs.rows import Rows


def open_rows(data: Any) -> Rows:
    values = np.asarray(data)
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2):
        raise InputError("The data is not a row or a matrix of numbers.")
    return MatrixRows(values)
