import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_array_equal

from tests.support.gathering import assert_read_as_by_trainer, gather, plain_schema, schema_of, train
from treecomp.errors import InputError
from treecomp.inputs import open_rows

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "colour": pd.Categorical(RANDOM.choice(["z", "a", "m", None], 400), ["z", "a", "m"]),
        "size": RANDOM.normal(size=400),
        "shop": pd.Categorical(RANDOM.choice([30, 10, 20, 2], 400)),
    }
)
TARGET = FRAME["colour"].cat.codes * 5 + FRAME["shop"].cat.codes ** 2 + FRAME["size"]
REORDERED = FRAME.assign(
    colour=FRAME["colour"].cat.reorder_categories(["m", "z", "a"]),
    shop=FRAME["shop"].cat.reorder_categories([30, 20, 2, 10]),
)
# XGBoost 3.2 notices an unseen label only if it sorts last; any other takes its neighbour's code.
UNSEEN = FRAME.assign(colour=FRAME["colour"].cat.rename_categories({"a": "zz"}))


@pytest.fixture(scope="module")
def boosters():
    return {library: train(library, FRAME, TARGET) for library in ("lightgbm", "xgboost")}


@pytest.fixture(params=["lightgbm", "xgboost"])
def booster(request, boosters):
    return boosters[request.param]


def test_labels_in_another_order(booster):
    assert_read_as_by_trainer(booster, REORDERED)
    assert_read_as_by_trainer(booster, REORDERED.iloc[:, ::-1], FRAME)


def test_arrow_chunks_with_their_own_dictionaries(booster):
    table = pa.concat_tables([pa.table(FRAME.iloc[:150]), pa.table(REORDERED).slice(150)])
    assert_read_as_by_trainer(booster, table, FRAME)
    assert_read_as_by_trainer(booster, table.to_pandas(types_mapper=pd.ArrowDtype), FRAME)


@pytest.mark.parametrize("null_encoding", ["mask", "encode"])
def test_a_null_does_not_become_a_category(null_encoding):
    column = pa.chunked_array([["z", "a", None, "m"]]).dictionary_encode(null_encoding)
    for library in ("lightgbm", "xgboost"):
        schema = plain_schema(1, library, category_labels=(("a", "m", "z"),))
        assert_array_equal(gather(pa.table({"c": column}), schema)[:, 0], [2, 0, np.nan, 1])


@pytest.mark.parametrize("type_", [pl.Categorical, pl.Enum(["m", "unused", "a", "z"]), pl.String])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_polars(library, type_):
    frame = FRAME.drop(columns="shop")
    data = pl.from_pandas(frame).with_columns(pl.col("colour").cast(pl.String).cast(type_))
    assert_read_as_by_trainer(train(library, frame, TARGET), data, frame)


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_text_is_read_as_labels(booster, dtype):
    assert_read_as_by_trainer(booster, FRAME.astype({"colour": dtype}), FRAME)


def test_a_row_of_a_frame_holds_labels_not_codes(booster):
    schema = schema_of(booster)
    rows = [gather(FRAME.iloc[row], schema)[0] for row in range(12)]
    assert_array_equal(rows, gather(FRAME.iloc[:12], schema))


def test_an_unseen_label_is_missing_to_lightgbm(boosters):
    assert_read_as_by_trainer(boosters["lightgbm"], UNSEEN)


def test_an_unseen_label_is_an_error_to_xgboost(boosters):
    with pytest.raises(xgboost.core.XGBoostError):
        boosters["xgboost"].predict(xgboost.DMatrix(UNSEEN, enable_categorical=True))
    with pytest.raises(InputError, match="'colour' holds the label 'zz'"):
        gather(UNSEEN, schema_of(boosters["xgboost"]))


def test_ordered_categories_are_recoded_although_lightgbm_splits_them_as_numbers():
    frame = FRAME.assign(colour=FRAME["colour"].cat.as_ordered())
    booster = train("lightgbm", frame, TARGET)
    assert_read_as_by_trainer(booster, REORDERED)
    assert_read_as_by_trainer(booster, frame.astype({"colour": object}), frame)
    with pytest.raises(InputError, match=r"2 category columns, but the data has 1 \('colour'\)"):
        gather(frame.astype({"shop": int}), schema_of(booster))


def test_numbers_are_codes_where_they_cannot_be_labels(booster):
    assert_read_as_by_trainer(
        booster, FRAME.assign(colour=FRAME["colour"].cat.codes.replace(-1, np.nan)), FRAME
    )


def test_numbers_that_could_be_labels_are_labels(booster):
    assert_read_as_by_trainer(booster, FRAME.astype({"shop": int}), FRAME)


def test_categories_where_training_had_numbers(booster):
    with pytest.raises(InputError, match="'size'"):
        gather(FRAME.astype({"size": "category"}), schema_of(booster))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_frames_own_codes_are_used_if_the_model_stores_no_labels(library):
    booster = train(library, RANDOM.uniform(0, 4, (400, 3)), TARGET)
    assert_read_as_by_trainer(booster, REORDERED)
    table = pa.concat_tables([pa.table(REORDERED).slice(0, 150), pa.table(FRAME).slice(150)])
    assert_read_as_by_trainer(booster, table, REORDERED)


def test_labels_that_xgboost_damaged_are_not_used():
    schema = plain_schema(3, "xgboost", category_labels=(None, (), (2, 10, 20, 30)))
    with pytest.raises(InputError, match="'colour' are damaged"):
        gather(FRAME, schema)


def test_models_with_equal_labels_share_a_request(boosters):
    rows = open_rows(FRAME)
    twin = train("lightgbm", FRAME, -TARGET)
    models = (boosters["lightgbm"], twin, train("lightgbm", REORDERED, TARGET))
    first, same, other = (rows.select(schema_of(model), (0,), "name") for model in models)
    assert first == same != other
