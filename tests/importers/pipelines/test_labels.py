"""Labels behind encoders, and the models that have categories of their own."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)

import treecomp
from tests.support.pipelines import raw_scores
from tests.support.plans import selector_of
from treecomp import InputError, UnsupportedModelError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CITIES = ["Oslo", "Lima", "Bern", "Rome", "Kyiv", "Pune", "Cusco", "Perth"]


def table(null=np.nan, count=1500, seed=0):
    """Return rows in which a tenth of the cities are `null`, and their target."""
    random = np.random.default_rng(seed)
    codes = random.integers(len(CITIES) + 1, size=count)
    city = pd.Series(np.array([*CITIES, null], object)[codes], dtype=object)
    rows = pd.DataFrame(
        {"x": random.lognormal(size=count), "city": city, "shop": random.integers(12, size=count)}
    )
    return rows, np.sin(codes * 2.0) * (1 + (rows.x > 1)) + rows.shop % 3


def with_cities(rows, *cities):
    return rows.assign(city=pd.Series(np.resize(np.array(cities, object), len(rows)), dtype=object))


def lgb():
    return lightgbm.LGBMRegressor(n_estimators=20, verbose=-1, n_jobs=1, min_data_per_group=5)


def cat(features):
    settings = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return catboost.CatBoostRegressor(60, cat_features=features, max_ctr_complexity=3, **settings)


def behind(model, *city_steps, null=np.nan):
    steps = make_column_transformer((make_pipeline(*city_steps), ["city"]), (StandardScaler(), ["x", "shop"]))
    return make_pipeline(steps, model).fit(*table(null))


def assert_same(model, pipeline, rows):
    expected = raw_scores(pipeline, rows)
    for _ in range(2):
        assert np.array_equal(model.predict(rows, raw_score=True), expected)


ROWS = table(seed=1, count=200)[0]
ODD = with_cities(ROWS, "Oslo", None, np.nan, "Nowhere", "Lima")


@pytest.mark.parametrize("null", [np.nan, None])
@pytest.mark.parametrize(
    "steps",
    [
        [OneHotEncoder(handle_unknown="ignore")],
        [OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=5)],
        [
            SimpleImputer(strategy="most_frequent", missing_values=pd.NA),
            OneHotEncoder(handle_unknown="ignore"),
        ],
        [OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=50)],
        [TargetEncoder()],
    ],
)
def test_none_nan_and_unseen_labels_differ_as_in_the_encoder(steps, null):
    pipeline = behind(lgb(), *steps, null=null)
    model = treecomp.compile(pipeline)
    assert_same(model, pipeline, ODD)
    expected = pipeline.predict(ODD)
    for _ in range(2):
        assert np.array_equal(model.predict(ODD.to_numpy()), expected)
        assert np.array_equal(model.predict(ODD.to_dict("list")), expected)
        assert np.array_equal(
            np.concatenate([model.predict(row) for _, row in ODD[:9].iterrows()]), expected[:9]
        )

    with_nulls = with_cities(ROWS, "Oslo", None, "Nowhere")
    expected = pipeline.predict(with_nulls)  # Arrow's nulls become None.
    arrow = pa.table(with_nulls)
    for rows in (arrow, pl.from_arrow(arrow), pl.from_arrow(arrow).cast({"city": pl.Categorical})):
        for count in (200, 200, 30, 3):
            assert np.array_equal(model.predict(rows[:count]), expected[:count])


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("Nowhere", "'city' holds the label 'Nowhere', which training did not see.* no answer"),
        (None, "'city' holds None, for which the Pipeline has no answer. It takes NaN"),
        (3, "'city' holds .*number"),
    ],
)
def test_what_the_encoder_refuses(label, message):
    pipeline = behind(lgb(), OneHotEncoder())
    model = treecomp.compile(pipeline)
    model.predict(ROWS[:2].to_dict("records"))
    rows = with_cities(ROWS[:2], label)
    with pytest.raises((ValueError, TypeError)):
        pipeline.predict(rows)
    for given in (rows, rows.to_dict("records")):
        with pytest.raises(InputError, match=message):
            model.predict(given)


def test_a_label_is_refused_even_where_no_tree_uses_its_column():
    rows, _ = table()
    steps = make_column_transformer((OrdinalEncoder(), ["shop"]), ("passthrough", ["x"]))
    model = treecomp.compile(make_pipeline(steps, RandomForestRegressor(2, max_depth=1)).fit(rows, rows.x))
    with pytest.raises(InputError, match="'shop' holds the label 99"):
        model.predict({"x": 1.0, "shop": 99})


def test_the_option_unseen():
    pipeline = behind(lgb(), OneHotEncoder())
    found = treecomp.compile(pipeline).predict(with_cities(ROWS, "Nowhere", "Oslo"), unseen="missing")
    assert np.array_equal(found, pipeline.predict(with_cities(ROWS, np.nan, "Oslo")))
    with pytest.raises(InputError, match="'Nowhere'"):
        treecomp.compile(behind(lgb(), TargetEncoder())).predict(ODD, unseen="error")
    with pytest.raises(InputError, match=r"'Nowhere'.* no answer for a missing value there either"):
        model = treecomp.compile(behind(lgb(), OneHotEncoder(), null="Oslo"))
        model.predict(with_cities(ROWS, "Nowhere"), unseen="missing")


def ordinal(**options):
    return OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=20, **options
    )


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "histogram"])
@pytest.mark.parametrize("bins", [False, True])
def test_outputs_that_the_model_declares_categorical(library, bins):
    shop = KBinsDiscretizer(6, encode="ordinal", strategy="uniform") if bins else "passthrough"
    steps = make_column_transformer((ordinal(), ["city"]), (shop, ["shop"]), (StandardScaler(), ["x"]))
    last = {
        "lightgbm": lgb(),
        "xgboost": xgboost.XGBRegressor(
            n_estimators=20, enable_categorical=True, feature_types=["c", "c", "q"]
        ),
        "histogram": HistGradientBoostingRegressor(max_iter=20, categorical_features=[0, 1]),
    }[library]
    options = {"lgbmregressor__categorical_feature": [0, 1]} if library == "lightgbm" else {}
    pipeline = make_pipeline(steps, last).fit(*table(), **options)
    model = treecomp.compile(pipeline)
    assert_same(model, pipeline, ODD)
    shops = np.resize([-1, -0.5, 0, 0.99, 1 - 1e-12, 2, 2.5, 3 + 1e-12, 11, 12, 40], len(ODD))
    assert_same(model, pipeline, ODD.assign(shop=shops))
    assert_same(model, pipeline, ODD.assign(shop=shops.astype("f4"), x=ODD.x.astype("f4")))


@pytest.mark.parametrize(
    "last",
    [
        lgb(),
        xgboost.XGBRegressor(n_estimators=20, enable_categorical=True),
        HistGradientBoostingRegressor(max_iter=20, categorical_features="from_dtype"),
    ],
    ids=lambda last: type(last).__name__,
)
def test_category_columns_that_pass_through_to_the_model(last):
    steps = make_column_transformer((StandardScaler(), ["x"]), remainder="passthrough")
    rows, target = table()
    types = {"city": pd.CategoricalDtype(sorted(CITIES))}
    pipeline = make_pipeline(steps, last).set_output(transform="pandas").fit(rows.astype(types), target)
    is_xgboost = isinstance(last, xgboost.XGBModel)
    if is_xgboost and not hasattr(xgboost.Booster, "get_categories"):
        with pytest.raises(UnsupportedModelError, match="does not show which labels"):
            treecomp.compile(pipeline)
        return
    model = treecomp.compile(pipeline)
    assert_same(model, pipeline, ROWS.astype(types))
    assert np.array_equal(model.predict(ROWS), pipeline.predict(ROWS.astype(types)))
    if is_xgboost:
        with pytest.raises(InputError, match="'Nowhere'"):
            model.predict(ODD)
    else:
        assert_same(model, pipeline, ODD.astype({"city": "category"}))


@pytest.mark.parametrize("encodes", [False, True])
def test_labels_that_catboost_hashes(encodes):
    city_step = ordinal(dtype=int) if encodes else SimpleImputer(strategy="constant", fill_value="none")
    steps = make_column_transformer(
        (city_step, ["city"]), ("passthrough", ["shop"]), (StandardScaler(), ["x"])
    )
    pipeline = make_pipeline(steps.set_output(transform="pandas"), cat((0, 1))).fit(*table())
    model = treecomp.compile(pipeline)
    assert (selector_of(model).stored.forest.part_kind >= 2).any()  # Some combinations have a test of x.
    rows = with_cities(table(seed=2, count=3000)[0], "Oslo", np.nan, "Nowhere", "Lima", "Bern")
    for given in (rows, rows[:5], rows.astype({"x": "f4"}), rows.astype({"city": "category"})):
        assert_same(model, pipeline, given)
    assert np.array_equal(model.predict(rows[:5].to_dict("records")), pipeline.predict(rows[:5]))
    ensemble = treecomp.compile_many([model, model])
    assert np.array_equal(ensemble.predict_routed(rows, rows.shop % 2), pipeline.predict(rows))
    with pytest.raises(InputError, match="'shop' holds NaN"):
        model.predict(rows.assign(shop=np.nan))


def test_a_grown_forest_behind_encoders_is_walked():
    rows, target = table(count=6000)
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city"]),
        (TargetEncoder(), ["shop"]),
        (StandardScaler(), ["x"]),
    )
    noise = np.random.default_rng(0).normal(size=len(rows))
    pipeline = make_pipeline(steps, RandomForestRegressor(20, random_state=0)).fit(rows, target + noise)
    model = treecomp.compile(pipeline)
    assert selector_of(model).kernel().plan.config.walk
    assert_same(model, pipeline, ODD)


def test_ten_thousand_labels():
    random = np.random.default_rng(0)
    codes = np.append(np.arange(10_000), random.zipf(1.3, 10_000) % 10_000)
    rows = pd.DataFrame({"item": np.char.add("item ", codes.astype(str)).astype(object)})
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), lgb()).fit(rows, np.sin(codes))
    model = treecomp.compile(pipeline)
    assert_same(model, pipeline, rows)
    assert len(selector_of(model).stored.forest.set_category) < 1000  # Each set is on its smaller side.
