"""Read numbers as scikit-learn does, and reject what it rejects, at a small part of the cost of its check."""

from __future__ import annotations

from inspect import signature
from typing import Any

import numpy as np
from sklearn.utils import check_array

from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.libraries import is_instance

_MOST_VALUES_FOR_BLAS = 8192  # For more it starts threads, which would then compete with the kernel's.
_SAFE_SUM_OF_SQUARES = 1e38  # It is finite in float32.
# scikit-learn 1.6 renamed it.
_FINITE_OPTION = next(name for name in signature(check_array).parameters if name.endswith("_all_finite"))


def check_finite(values: Array, *, allows_nan: bool) -> None:
    """Raise an InputError if a value is infinite once it is rounded to float32, or NaN unless allowed."""
    if values.dtype.kind != "f" or values.size == 0:
        return
    # One call settles the usual row, since NaN and infinity would spread to the sum.
    if values.size <= _MOST_VALUES_FOR_BLAS and float(np.vdot(values, values)) < _SAFE_SUM_OF_SQUARES:
        return
    _check_extremes(values, allows_nan)


@in_default_float_mode
def _check_extremes(values: Array, allows_nan: bool) -> None:
    least, greatest = (np.fmin, np.fmax) if allows_nan else (np.minimum, np.maximum)  # The first skip NaN.
    extremes = np.array([least.reduce(values, axis=None), greatest.reduce(values, axis=None)], np.float32)
    if not allows_nan and np.isnan(extremes).any():
        raise nan_error()
    if np.isinf(extremes).any():
        raise InputError(
            "The data contains infinity or a value too large for float32, which the original estimator "
            "rejects. Clip or replace those values."
        )


def nan_error() -> InputError:
    return InputError(
        "The data contains NaN, which the original estimator does not take in such input. "
        "Fill in the missing values, as SimpleImputer does."
    )


@in_default_float_mode
def as_numbers(X: Any, dtype: type = np.float32, *, by_check_array: bool = False) -> Array:
    """Return dense input as an array of numbers. Text that spells numbers is parsed.

    scikit-learn's `check_array` takes far longer. It differs only for integers above 2^53, which it
    rounds twice if the other columns' types make it go by way of float64.
    """
    try:
        if by_check_array:
            X = check_array(X, dtype=dtype, ensure_2d=False, ensure_min_samples=0, **{_FINITE_OPTION: False})
        elif is_instance(X, "pandas", "DataFrame"):  # NumPy cannot convert pandas.NA.
            X = X.to_numpy(dtype, na_value=np.nan)
        if isinstance(X, np.ndarray) and X.dtype.kind not in "OSUT":
            return np.asarray(X)  # The model reads it without a copy, or says why it cannot.
        return np.asarray(X, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The data is not a matrix of numbers ({error}). Give what the original estimator takes, "
            "or give this to the predict of the estimator's `model`."
        ) from None
