"""Random Pipelines give their own bits, and refuse the same rows."""

import os
import re

import numpy as np
import polars as pl
import pytest

import treecomp
from tests.support.pipelines import (
    FAMILIES,
    accepted_by,
    pick,
    probing_rows,
    random_pipeline,
    raw_scores,
)
from treecomp.importers.pipelines import splits

# For a longer search: TREECOMP_PIPELINE_SEEDS=100:400
SEEDS = range(*map(int, os.environ.get("TREECOMP_PIPELINE_SEEDS", "0:6").split(":")))
_CHECKED_REFUSALS = 4
_IS_NUMPY_1 = np.__version__.startswith("1.")


def types_to_try(random, names):
    for dtype in ("float64", "float32", "int64"):
        yield dict.fromkeys(names, dtype)
    yield {name: pick(random, "float32", "float32", "float64", "int16", "int32") for name in names}


def refuses(pipeline, rows):
    try:
        raw_scores(pipeline, rows)
    except (ValueError, TypeError):
        return True
    return False


def in_other_containers(fitted, rows):
    """Yield the rows in other forms that the Pipeline takes."""
    if not fitted.is_named:
        return
    if "city" in rows:
        for dtype in ("category", "str", "string"):
            yield rows.astype({"city": dtype})
    columns = {name: rows[name].to_numpy() for name in rows}
    if "city" in rows:
        columns["city"] = pl.Series(
            [each if isinstance(each, str) else None for each in rows["city"]], dtype=pl.String
        )
    yield pl.DataFrame(columns)


def assert_equal_bits(model, pipeline, rows):
    expected = raw_scores(pipeline, rows)
    assert np.array_equal(model.predict(rows, raw_score=True), expected)
    for count in (len(expected), 3, 3):  # Native code reads what it has seen before.
        assert np.array_equal(model.predict(rows[:count], raw_score=True), expected[:count])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_pipelines_own_bits(family, seed, monkeypatch):
    if seed % 2:  # As for columns with many labels.
        monkeypatch.setattr(splits, "_MOST_SET_ENTRIES", 0)
    fitted = random_pipeline(seed, family)
    pipeline = fitted.pipeline
    model = treecomp.compile(pipeline)
    assert_equal_bits(model, pipeline, fitted.given(fitted.rows))

    random = np.random.default_rng(seed)
    for dtypes in types_to_try(random, list(fitted.rows)):
        rows = probing_rows(random, fitted, model, dtypes, 300)
        try:
            model.predict(fitted.given(rows[:0]))
        except treecomp.InputError as error:
            # The manual lists the types that are refused.
            assert re.search(
                "numbers of the type .*(int|float32)" if _IS_NUMPY_1 else "of the type .*int", str(error)
            )
            continue
        is_accepted = accepted_by(model, fitted, rows)
        accepted = rows[is_accepted]
        # In an array of objects, some steps let infinity pass that refuse it elsewhere.
        checked_count = _CHECKED_REFUSALS if fitted.is_named or "city" not in rows else 0
        for row in np.flatnonzero(~is_accepted)[:checked_count]:
            beside_others = np.append(np.flatnonzero(is_accepted)[:20], row)
            assert refuses(pipeline, fitted.given(rows.iloc[beside_others])), rows.iloc[row]

        is_float64 = set(dtypes.values()) == {"float64"}
        if not len(accepted) or (not is_float64 and refuses(pipeline, fitted.given(accepted[:20]))):
            continue  # Some steps take no integers, whatever their values.
        assert_equal_bits(model, pipeline, fitted.given(accepted))
        for other in in_other_containers(fitted, accepted):
            if not refuses(pipeline, other):
                assert_equal_bits(model, pipeline, other)
        if is_float64 and fitted.is_named:
            expected = raw_scores(pipeline, accepted)
            requests = accepted.to_dict("records")
            assert np.array_equal(model.predict(requests, raw_score=True), expected)
            singly = [model.predict(request, raw_score=True) for request in requests]
            assert np.array_equal(np.concatenate(singly), expected)
