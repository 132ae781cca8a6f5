"""Steps that cannot be folded, and input that a folded model has no answer for."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.tree import DecisionTreeRegressor

import treecomp
import treecomp.sklearn
from treecomp import InputError, ModelError, UnsupportedModelError
from treecomp.importers.pipelines import operations, preimages

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.lognormal(size=(300, 3)), columns=["a", "b", "c"])
TARGET = ROWS.a * ROWS.b


def lgb(**options):
    return lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1, **options)


def fitted(*steps, last=None):
    return make_pipeline(*steps, lgb() if last is None else last).fit(ROWS, TARGET)


class Doubled(preprocessing.StandardScaler):
    def transform(self, X):
        return 2 * super().transform(X)


@pytest.mark.parametrize(
    "step",
    [
        PCA(),
        KNNImputer(),
        Doubled(),
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.QuantileTransformer(n_quantiles=10),
        preprocessing.FunctionTransformer(np.sin),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_is_refused_by_its_name_and_path(step):
    inner = Pipeline([("scale", preprocessing.MinMaxScaler()), ("odd", step)])
    steps = ColumnTransformer([("numbers", FeatureUnion([("first", inner)]), ["a", "b"])])
    pipeline = Pipeline([("prepare", steps), ("model", lgb())]).fit(ROWS, TARGET)
    path = "prepare__numbers__first__odd"
    assert type(pipeline.get_params()[path]) is type(step)
    with pytest.raises(
        UnsupportedModelError, match=rf"'{path}' \({type(step).__name__}\).*treecomp.sklearn.compile"
    ):
        treecomp.compile(pipeline)
    with pytest.raises(UnsupportedModelError, match=type(step).__name__):
        treecomp.compile(fitted(step))


class OwnPipeline(Pipeline):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fitted(preprocessing.StandardScaler(), last=lgb(linear_tree=True)), "linear leaves"),
        (
            lambda: fitted(preprocessing.StandardScaler(), last=Ridge()),
            "last step, 'ridge'.*not a tree model",
        ),
        (lambda: OwnPipeline(fitted(preprocessing.StandardScaler()).steps), "OwnPipeline.* its own predict"),
        (
            lambda: make_pipeline(preprocessing.StandardScaler(), lgb().fit(ROWS, TARGET)),
            "Scaler is not fitted",
        ),
        (lambda: GridSearchCV(lgb(), {}, cv=2, refit=False).fit(ROWS, TARGET), "refit=True"),
    ],
)
def test_other_refusals(make, message):
    with pytest.raises(ModelError, match=message):
        treecomp.compile(make())


def test_the_option_missing_is_refused():
    with pytest.raises(InputError, match="Pipeline takes no missing="):
        treecomp.compile(fitted(preprocessing.StandardScaler()), missing=0)


@pytest.mark.parametrize(
    ("pipeline", "value", "shown"),
    [
        (fitted(preprocessing.StandardScaler()), np.inf, "inf"),
        (fitted(preprocessing.Binarizer(threshold=1)), np.nan, "a missing value"),
        (fitted(preprocessing.PowerTransformer("box-cox")), 0.0, "0.0"),
        (fitted(preprocessing.FunctionTransformer(np.log1p), preprocessing.MinMaxScaler()), -1.0, "-1.0"),
        (
            fitted(preprocessing.MinMaxScaler(), last=GradientBoostingRegressor(n_estimators=3)),
            np.nan,
            "a missing",
        ),
        (fitted(preprocessing.MinMaxScaler(), last=DecisionTreeRegressor(max_depth=1)), 1e300, "1e.300"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_value_that_a_step_refuses(pipeline, value, shown):
    model = treecomp.compile(pipeline)
    ensemble = treecomp.compile_many({"only": model})
    for count in (1, 3000):
        rows = ROWS.sample(count, replace=True, random_state=0)
        assert np.array_equal(model.predict(rows), pipeline.predict(rows))
        rows.iloc[-1, 2] = value
        with pytest.raises(ValueError):
            pipeline.predict(rows)
        calls = (
            model.predict,
            model.explain,
            ensemble.predict_mean,
            lambda X: ensemble.predict_routed(X, ["only"] * len(X)),
        )
        for call in calls:
            with pytest.raises(InputError, match=f"Column 'c' holds {shown}.* the Pipeline has no answer"):
                call(rows)


def test_types_that_are_not_followed():
    model = treecomp.compile(fitted(preprocessing.FunctionTransformer(np.log1p)))
    for dtype in ("float16", "uint8"):
        with pytest.raises(InputError, match=f"numbers of the type {dtype}.*float64"):
            model.predict(ROWS.astype({"b": dtype}))
    with pytest.raises(InputError, match=r"sparse.*treecomp.sklearn.compile"):
        model.predict(scipy.sparse.csr_matrix(ROWS))


def test_long_integers_that_reach_the_model():
    stamps = 1_700_000_000 + np.arange(600).reshape(-1, 2)
    pipeline = make_pipeline(VarianceThreshold(), lgb()).fit(
        stamps.astype(float), np.sin(np.arange(300) / 20)
    )
    model = treecomp.compile(pipeline)
    assert not np.array_equal(pipeline.predict(stamps), pipeline.predict(stamps.astype(float)))
    for rows in (stamps, stamps.astype(float), pd.DataFrame(stamps)):
        assert np.array_equal(model.predict(rows), pipeline.predict(rows))
    with pytest.raises(InputError, match="list of integers"):
        model.predict(stamps.tolist())
    assert np.array_equal(
        treecomp.sklearn.compile(pipeline).predict(stamps.tolist()), pipeline.predict(stamps.tolist())
    )

    longer = stamps << 26
    model = treecomp.compile(
        make_pipeline(VarianceThreshold(), DecisionTreeRegressor()).fit(longer, stamps[:, 0])
    )
    with pytest.raises(InputError, match="numbers of the type int64"):
        model.predict(longer)


class Wobbling:
    """Acts as a step that puts the floats near 1 out of order."""

    def __init__(self, distance):
        self.moved = 1 + distance * 2.0**-52

    def transform(self, matrix):
        return np.where(matrix == self.moved, 0, matrix)


def test_a_curve_is_followed_where_it_wobbles_beside_a_bound_and_refused_beyond():
    def cuts(distance):
        curve = operations.Curve(Wobbling(distance), 1, None, lowest=-1.0)
        return set(preimages.preimages(curve, np.float64, np.array([0]), np.array([1.0]))[0])

    assert cuts(5) == {1.0, 1 + 4 * 2.0**-52, 1 + 5 * 2.0**-52}
    with pytest.raises(preimages.WobbleError):
        cuts(1 << 20)
