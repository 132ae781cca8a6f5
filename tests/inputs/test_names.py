"""What carries names is matched by name, or refused."""

import collections
import sqlite3

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import treecomp
from tests.support.gathering import gather, plain_schema, train
from treecomp import InputError

NAMED = plain_schema(2, names="ab")
Reversed = collections.namedtuple("Reversed", "b a")


def frame_of(*names):
    return pd.DataFrame([range(len(names))], columns=list(names))


@pytest.mark.parametrize(
    ("library", "names", "columns"),
    [
        ("catboost", [2, 0, 1], [1, 2, 0]),
        ("catboost", [2, "id", 0, 1], [2, 3, 0]),
        ("xgboost", ["f2", "f0", "f1"], [1, 2, 0]),
        ("lightgbm", ["Column_1", "Column_0", "Column_2"], [1, 0, 2]),
        ("lightgbm", ["f2", "f0", "id", "f1"], [1, 3, 0]),
        ("xgboost", ["f1", "f2", "age"], [0, 1, 2]),
        ("xgboost", ["f0", "f1", "f3"], [0, 1, 2]),
        ("sklearn", [7, 3, 5], [0, 1, 2]),
    ],
)
def test_a_model_without_names_takes_generated_ones(library, names, columns):
    assert gather(frame_of(*names), plain_schema(3, library)).tolist() == [columns]


@pytest.mark.parametrize(
    ("schema", "names", "message"),
    [
        (plain_schema(3, "sklearn"), [2, 0, 1], "numbered in another order"),
        (plain_schema(3, "lightgbm"), ["f2", "f0", "f1"], "numbered in another order"),
        (plain_schema(3, "xgboost"), ["id", "f0", "f1"], "lacks the model's column 'f2'"),
        (plain_schema(3, names="123"), [0, 1, 2], "lacks the model's column '3'"),
    ],
)
def test_names_that_leave_the_order_in_doubt_are_refused(schema, names, message):
    with pytest.raises(InputError, match=f"{message}.*'position'"):
        gather(frame_of(*names), schema)
    assert gather(frame_of(*names), schema, columns="position").tolist() == [[0, 1, 2]]


def database_rows():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    rows = connection.execute("select 2 as b, 'x' as id, 1 as a").fetchall()
    connection.close()
    return rows


@pytest.mark.parametrize(
    "rows",
    [
        Reversed(2, 1),
        [Reversed(2, 1)],
        collections.deque([Reversed(2, 1)]),
        [pd.Series({"b": 2, "a": 1})],
        database_rows(),
    ],
)
def test_named_rows_are_matched_by_name(rows):
    assert gather(rows, NAMED).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2], Reversed(2, 1)], "Row 0 has no names, but row 1 has the names 'b', 'a'"),
        ([Reversed(2, 1), pd.Series({"a": 1, "b": 2})], "but row 1 has the names 'a', 'b'"),
        ([pd.Series([1, 2, 3], ["a", "b", "a"])], "more than one column called 'a'"),
    ],
)
def test_rows_that_disagree_on_their_names_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        gather(rows, NAMED)


def test_a_dask_frame_is_refused():
    """Nothing is computed, so no scheduler starts."""
    with pytest.raises(InputError, match="a dask DataFrame, whose names treecomp cannot read"):
        gather(dask.dataframe.from_pandas(frame_of("b", "a"), npartitions=1), NAMED)


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)


def test_a_dict_subclass_is_read_through_its_own_items_on_every_call():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    booster = train("lightgbm", frame, frame.a + frame.b)
    ensemble = treecomp.compile_many([booster])
    row = Doubling(frame.iloc[0].to_dict())
    columns = Doubling({name: frame[name].to_numpy()[:1] for name in frame})
    for rows in [row, [row], columns] * 3:
        for predict in (ensemble[0].predict, ensemble.predict_mean):
            assert_array_equal(predict(rows), booster.predict(2 * frame[:1]))
    with pytest.raises(InputError, match="Row 1 lacks the model's key 'b'"):
        ensemble[0].predict([row, collections.defaultdict(float, a=1.0)])
