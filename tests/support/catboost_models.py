"""Tiny models from the installed CatBoost, the corpus of other releases', and how to compare with them."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from treecomp.inputs import open_rows

CORPUS = Path(__file__).parents[1] / "corpus" / "catboost"
CORPUS_NAMES = sorted(folder.name for folder in CORPUS.iterdir())


@cache
def trained(kind):
    """Return the model and its probes. Change neither."""
    from scripts import catboost_cases as cases  # The corpus is also tested where CatBoost is not installed.

    model = cases.train(kind)
    return model, cases.probes(model)


def stored(name):
    """Return the model's path, the rows, and their raw scores and predictions."""
    folder = CORPUS / name
    answers = np.load(folder / "expected.npz")
    return (
        folder / "model.cbm",
        pd.DataFrame(dict(np.load(folder / "input.npz"))),
        answers["raw"],
        answers["final"],
    )


def with_hashes(frame, schema):
    """The float64 matrix that the kernels take."""
    rows = open_rows(frame)
    columns = []
    for position, reading in rows.select(schema, tuple(range(schema.feature_count)), "name"):
        column = rows.column(position)
        columns.append(column.read(0, rows.count, reading))
    return np.column_stack(columns).astype(np.float64)


def assert_same_bits(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    assert got.tobytes() == wanted.tobytes(), f"{np.count_nonzero(got != wanted)} values differ"


def assert_near(got, wanted, raw):
    """4 ulp, and one more for each unit of the exponent, by which CatBoost's own `exp` errs."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    exponents = 2 * np.abs(raw[np.isfinite(raw)]).max()
    underflow = 1e-307
    assert (np.abs(got - wanted) <= (4 + exponents) * np.spacing(np.abs(wanted)) + underflow).all()


def check_scores(model, rows, wanted):
    """In blocks, in a short block, and row by row."""
    assert_same_bits(model.predict(rows, raw_score=True), wanted)
    assert_same_bits(model.predict(rows[:70], raw_score=True), wanted[:70])
    singles = [model.predict(row, raw_score=True) for row in rows[:40].to_dict("records")]
    assert_same_bits(np.concatenate(singles), wanted[:40])
