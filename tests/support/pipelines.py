"""Random fitted Pipelines of every step that can be folded, and rows on and beside their bounds."""

import inspect
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, feature_selection, impute, preprocessing, tree
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

import treecomp
from treecomp.forest import SplitKind
from treecomp.importers.pipelines.structure import Step, flattened
from treecomp.portable import members_of

NUMBERS = ("amount", "age", "ratio", "count", "stamp", "empty")
LABELS = ("city", "shop", "size")
CITIES = ["Oslo", "Lima", "Bern", "Rome", "São Paulo", "Kyiv", "Pune", "?"]
FAMILIES = ("lightgbm", "xgboost", "catboost", "histogram", "forest", "boosting")


class Fitted(NamedTuple):
    pipeline: Pipeline
    rows: pd.DataFrame  # Those that it was fitted on.
    is_named: bool  # Otherwise it was fitted on their array.

    def given(self, rows):
        return rows if self.is_named else rows.to_numpy()


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def training_rows(random, count=300):
    weights = np.array([30, 20, 20, 12, 8, 5, 3, 2]) / 100
    rows = pd.DataFrame(
        {
            "amount": random.lognormal(3, 1, count),
            "age": random.integers(18, 40, count).astype(float),
            "ratio": random.normal(0, 1, count) * (random.random(count) < 0.7),
            "count": random.poisson(1.5, count) - 1.0,
            "stamp": 1.7e9 + random.integers(0, 2000, count),
            "empty": np.nan,
            "city": pd.Series(random.choice(CITIES, count, p=weights), dtype=object),
            "shop": random.choice([3, 5, 8, 13, 21, 412], count).astype(float),
            "size": random.choice([0.1, 0.5, 2.5], count),
        }
    )
    signal = np.sin(rows[list(NUMBERS[:5])]).sum(axis=1) + rows["shop"] % 3 + rows["size"] % 1
    signal += rows["city"].map(len) % 3
    for name in rows:
        if random.random() < 0.4:
            is_missing = random.random(count) < 0.1
            rows.loc[is_missing, name] = None if name == "city" and random.random() < 0.4 else np.nan
            signal += is_missing
    return rows, signal.to_numpy()


def imputer(random, *, for_text=False):
    strategies = (
        ("most_frequent", "constant") if for_text else ("mean", "median", "most_frequent", "constant")
    )
    strategy = pick(random, *strategies)
    return impute.SimpleImputer(
        strategy=strategy,
        missing_values=pick(random, np.nan, np.nan, np.nan, *(("?", None, pd.NA) if for_text else (-1, 0))),
        fill_value=None if for_text or strategy != "constant" else pick(random, None, -7.5, 20.0),
        add_indicator=pick(random, False, True),
        keep_empty_features=pick(random, False, True),
    )


def number_step(random):
    def flag():
        return pick(random, True, False)

    makers = [
        lambda: preprocessing.StandardScaler(with_mean=flag(), with_std=flag()),
        preprocessing.StandardScaler,
        lambda: preprocessing.MinMaxScaler(pick(random, (0, 1), (-3, 2)), clip=flag()),
        lambda: preprocessing.MaxAbsScaler(
            **({"clip": flag()} if "clip" in inspect.signature(preprocessing.MaxAbsScaler).parameters else {})
        ),
        lambda: preprocessing.RobustScaler(with_centering=flag(), with_scaling=flag(), unit_variance=flag()),
        lambda: preprocessing.Binarizer(threshold=pick(random, 0.0, 0.3, 25.0)),
        lambda: preprocessing.KBinsDiscretizer(
            pick(random, 3, 7),
            encode=pick(random, "ordinal", "onehot", "onehot-dense"),
            strategy=pick(random, "uniform", "quantile"),
            dtype=pick(random, None, None, np.float32, np.float64),
        ),
        lambda: preprocessing.FunctionTransformer(
            np.log1p, validate=pick(random, False, False, True), feature_names_out="one-to-one"
        ),
        lambda: preprocessing.PowerTransformer(pick(random, "yeo-johnson", "box-cox"), standardize=flag()),
        lambda: imputer(random),
        lambda: imputer(random),
        lambda: impute.MissingIndicator(features=pick(random, "all", "missing-only"), error_on_new=flag()),
        feature_selection.VarianceThreshold,
        lambda: feature_selection.SelectPercentile(feature_selection.f_regression, percentile=70),
        lambda: "passthrough",
    ]
    return pick(random, *makers)()


def encoder(random):
    rare = pick(random, {}, {}, {"min_frequency": 20}, {"max_categories": 3})
    unknown = pick(
        random, {}, *({"handle_unknown": "use_encoded_value", "unknown_value": v} for v in (-1, 99, np.nan))
    )
    makers = [
        lambda: preprocessing.OneHotEncoder(
            handle_unknown=pick(random, "error", "ignore", "ignore", "infrequent_if_exist"),
            drop=pick(random, None, None, "first", "if_binary"),
            sparse_output=pick(random, True, False),
            dtype=pick(random, np.float64, np.float64, np.float32, np.int8),
            **rare,
        ),
        lambda: preprocessing.OrdinalEncoder(
            encoded_missing_value=pick(random, np.nan, -2),
            dtype=pick(random, np.float64, np.float64, np.float32),
            **unknown,
            **rare,
        ),
        lambda: preprocessing.TargetEncoder(smooth=pick(random, "auto", 2.0)),
    ]
    return pick(random, makers[0], *makers)()


def number_branch(random, depth=0):
    if depth == 0 and random.random() < 0.15:
        branches = [(f"u{index}", number_branch(random, 1)) for index in range(2)]
        return FeatureUnion(branches, transformer_weights=pick(random, None, {"u0": -0.3}, {"u1": 2}))
    steps = [imputer(random)] * pick(random, 0, 1) + [
        number_step(random) for _ in range(random.integers(1, 3))
    ]
    return (
        steps[0] if len(steps) == 1 else Pipeline([(f"s{index}", step) for index, step in enumerate(steps)])
    )


def label_branch(random, names):
    steps = [imputer(random, for_text="city" in names)] * pick(random, 0, 0, 1) + [encoder(random)]
    steps += [number_step(random)] * pick(random, 0, 0, 0, 1)
    return Pipeline([(f"s{index}", step) for index, step in enumerate(steps)])


def some(random, names):
    return [str(name) for name in random.permutation(names)[: random.integers(1, 4)]]


def first_steps(random, rows, is_named):
    if "city" not in rows and random.random() < 0.5:
        return [("first", number_branch(random))]

    def selected(names):
        return names if is_named else [list(rows).index(name) for name in names]

    branches = []
    for index in range(random.integers(1, 3)):
        names = some(random, [name for name in (*NUMBERS, "shop") if name in rows])
        branches.append((f"numbers{index}", number_branch(random), selected(names)))
    for index in range(random.integers(1, 3)):
        names = some(random, [name for name in LABELS if name in rows])
        branches.append((f"labels{index}", label_branch(random, names), selected(names)))
    transformer = ColumnTransformer(
        branches,
        remainder=pick(random, "drop", "drop", "passthrough"),
        sparse_threshold=pick(random, 0, 0.3, 1),
        transformer_weights=pick(random, None, None, None, {"numbers0": 0.1}, {"labels0": -2.0}),
    )
    return [("columns", transformer), *[("after", number_step(random))] * pick(random, 0, 0, 1)]


def last_step(random, family, classifies):
    kind = "Classifier" if classifies else "Regressor"
    if family == "lightgbm":
        import lightgbm

        options = {
            "min_child_samples": 5,
            "num_leaves": 8,
            "zero_as_missing": pick(random, False, False, True),
        }
        return getattr(lightgbm, f"LGBM{kind}")(n_estimators=8, verbose=-1, n_jobs=1, **options)
    if family == "xgboost":
        import xgboost

        options = pick(random, {}, {}, {}, {"missing": 0.0}, {"booster": "dart", "rate_drop": 0.3})
        return getattr(xgboost, f"XGB{kind}")(n_estimators=8, max_depth=3, n_jobs=1, **options)
    if family == "catboost":
        import catboost

        options = {
            "grow_policy": pick(random, "SymmetricTree", "Depthwise"),
            "nan_mode": pick(random, "Min", "Max"),
        }
        return getattr(catboost, f"CatBoost{kind}")(
            iterations=8, depth=3, verbose=0, thread_count=1, allow_writing_files=False, **options
        )
    if family == "histogram":
        return getattr(ensemble, f"HistGradientBoosting{kind}")(
            max_iter=8, max_leaf_nodes=8, min_samples_leaf=5
        )
    if family == "boosting":
        return getattr(ensemble, f"GradientBoosting{kind}")(n_estimators=8, random_state=0)
    if random.random() < 0.2:
        return getattr(tree, f"DecisionTree{kind}")(random_state=0)
    return getattr(ensemble, pick(random, "RandomForest", "ExtraTrees") + kind)(
        3, max_depth=5, random_state=0
    )


def random_pipeline(seed, family):
    """Draw Pipelines until scikit-learn can fit one, and predict with it."""
    random = np.random.default_rng([seed, FAMILIES.index(family)])
    np.random.seed(seed)  # TargetEncoder shuffles with it.
    while True:
        rows, target = training_rows(random)
        rows = rows.drop(columns=pick(random, ["empty"], ["empty"], ["empty", "city"], ["empty", "city"], []))
        class_count = pick(random, 0, 0, 2, 3)
        if class_count:
            target = pd.qcut(target, class_count, labels=False)
        is_named = random.random() < 0.8
        pipeline = Pipeline(
            [*first_steps(random, rows, is_named), ("model", last_step(random, family, class_count))]
        )
        if len(flattened(Step("", pipeline))) == 1:
            continue
        fitted = Fitted(pipeline, rows, is_named)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                if random.random() < 0.25:
                    # LightGBM ends the process if it is fitted on some polars frames.
                    other = "pandas" if family == "lightgbm" else "polars"
                    pipeline.set_output(transform=pick(random, "pandas", "pandas", other))
                pipeline.fit(fitted.given(rows), target)
                raw_scores(pipeline, fitted.given(rows))
        except Exception:
            continue
        return fitted


def raw_scores(pipeline, rows):
    """Return what a compiled Pipeline's `predict(rows, raw_score=True)` must."""
    model = pipeline[-1]
    library = type(model).__module__.partition(".")[0]
    options = {
        "lightgbm": {"raw_score": True},
        "xgboost": {"output_margin": True},
        "catboost": {"prediction_type": "RawFormulaVal"},
    }
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        # scikit-learn 1.6 and later cannot tell that CatBoost's older classes are fitted.
        given = pipeline[:-1].transform(rows)
        if library in options:
            return model.predict(given, **options[library])
        if hasattr(model, "decision_function"):
            return model.decision_function(given)
        if not is_classifier(model):
            return model.predict(given)
        probabilities = model.predict_proba(given)
        return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def bounds_by_feature(model):
    """Return every bound that a folded model has, for any type of input."""
    forest = members_of(model).stored[0].forest
    is_numeric = forest.alternative_kind == SplitKind.NUMERIC
    test_feature = np.append(forest.feature, forest.part_feature)
    pairs = [
        (forest.feature[forest.is_numeric], forest.threshold[forest.is_numeric]),
        (forest.part_feature, forest.part_value),
        (test_feature[forest.alternative_test[is_numeric]], forest.alternative_threshold[is_numeric]),
    ]
    for test, index in zip(
        forest.alternative_test[~is_numeric], forest.alternative_threshold[~is_numeric], strict=True
    ):
        if len(
            bounds := forest.bound[slice(*forest.bound_start[int(index) :][:2])]
            if index + 1 < len(forest.bound_start)
            else []
        ):
            pairs.append((np.full(len(bounds), test_feature[test]), bounds))
    features, bounds = map(np.concatenate, zip(*pairs, strict=True))
    is_usable = np.abs(bounds) < 1e30
    return [np.unique(bounds[is_usable & (features == each)]) for each in range(model.n_features)]


def probing_rows(random, fitted, model, dtypes, count=600):
    """Return rows like those of training, in which half of the cells are on or beside a bound, or are odd.

    `dtypes` has the type of each column of numbers.
    """
    rows = fitted.rows.sample(count, replace=True, random_state=random.integers(1 << 30)).reset_index(
        drop=True
    )
    for name, bounds in zip(rows, bounds_by_feature(model), strict=True):
        chosen = random.random(count)
        if name == "city":
            odd = np.array(["Nowhere", None, np.nan, "?", "missing_value"], object)
            rows[name] = pd.Series(
                np.where(chosen < 0.08, random.choice(odd, count), rows[name]), dtype=object
            )
            continue
        dtype = np.dtype(dtypes[name])
        values = rows[name].to_numpy(copy=True)
        if (
            len(bounds)
            and name not in (model.categories or {})
            and list(rows).index(name) not in model.categories
        ):
            near = random.choice(bounds, count)
            if dtype.kind == "f":
                near = near.astype(dtype)
                near = np.nextafter(near, near + random.choice([-np.inf, 0, np.inf], count).astype(dtype))
            else:
                near = np.floor(near) + random.integers(2, size=count)
            values = np.where(chosen > (0.8 if name in LABELS else 0.4), near, values)
        odd = [np.nan, 0, -1, 7, -5]
        if dtype.kind == "f" and name in NUMBERS:
            odd += [1e-36, -1e25, np.inf]
        values = np.where(chosen < 0.04, random.choice(odd, count), values)
        if dtype.kind != "f":
            values = np.clip(np.nan_to_num(values, nan=1), np.iinfo(dtype).min / 2, np.iinfo(dtype).max / 2)
        rows[name] = values.astype(dtype)
    return rows


def accepted_by(model, fitted, rows):
    """Return, for each row, whether the model scores it."""

    def accepts(start, stop):
        try:
            model.predict(fitted.given(rows[start:stop]))
        except treecomp.InputError:
            middle = (start + stop) // 2
            return [False] if stop - start == 1 else accepts(start, middle) + accepts(middle, stop)
        return [True] * (stop - start)

    return np.array(accepts(0, len(rows)))


def usual_pipeline(model, *, sparse=False, count=2000, seed=0):
    """Return a fitted Pipeline as most users have it, and its rows."""
    random = np.random.default_rng(seed)
    rows, target = training_rows(random, count)
    rows = rows[["amount", "age", "ratio", "city", "shop"]].assign(
        id=[f"row {each}" for each in range(count)]
    )
    rows.loc[::9, ["amount", "city"]] = np.nan
    rows["city"] = rows["city"].where(rows["city"].notna(), np.nan)
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=sparse)
    steps = ColumnTransformer(
        [
            (
                "numbers",
                make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
                ["amount", "age", "ratio"],
            ),
            ("city", make_pipeline(impute.SimpleImputer(strategy="most_frequent"), one_hot), ["city"]),
            (
                "shop",
                preprocessing.OrdinalEncoder(
                    handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
                ),
                ["shop"],
            ),
        ],
        sparse_threshold=float(sparse),
    )
    target = target > np.median(target) if is_classifier(model) else target
    return Pipeline([("columns", steps), ("model", model)]).fit(rows, target), rows
