"""Compare a compiled copy with its original, method by method."""

import numpy as np
import pandas as pd
import scipy.sparse

from tests.support.sklearn_models import RELEASE

METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "apply",
    "transform",
)


def assert_same_results(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, list):
        for got_part, wanted_part in zip(got, wanted, strict=True):
            assert_same_results(got_part, wanted_part)
    elif isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(got, wanted, check_exact=True)
    elif scipy.sparse.issparse(wanted):
        assert_same_results(got.toarray(), wanted.toarray())
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_acts_alike(compiled, original, rows):
    """It has the original's methods and no others, and each gives the same bits."""
    methods = [name for name in METHODS if hasattr(original, name)]
    assert methods
    assert [name for name in METHODS if hasattr(compiled, name)] == methods
    for name in methods:
        with np.errstate(divide="ignore"):  # The logarithm of a probability of 0.
            assert_same_results(getattr(compiled, name)(rows), getattr(original, name)(rows))


def tags_of(estimator):
    return estimator._get_tags() if RELEASE < (1, 6) else estimator.__sklearn_tags__()
