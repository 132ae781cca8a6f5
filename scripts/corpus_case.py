"""Build cases of the corpus, or compare them with the newest trainers. make_corpus.py runs this.

It runs beside old releases of the trainers and of NumPy, so it imports nothing of treecomp.
"""

import json
import multiprocessing
import re
import shutil
import sys
import tomllib
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from corpus_data import NUMERIC, PRESENT, STAMP, as_input, labels, training_data

CORPUS = Path(__file__).resolve().parent.parent / "tests" / "corpus"
SEED = 628306980
OTHER_ANSWER_ROWS = 16
DEFAULTS = {
    "rounds": 10,
    "target": None,  # Derived from the objective unless given.
    "outputs": 1,
    "categorical": False,  # False, True, or "wide" for sparse category ids up to a few thousand.
    "nan": True,  # Whether the training data has missing values.
    "input": "float64",  # A NumPy dtype, or "frame", "frame-nullable".
    "model": None,  # File name; by default model.txt or model.json. model.snapshot is a checkpoint.
    "early_stop": False,
    "custom": False,
    "prune": None,  # XGBoost: gamma of a second, pruning pass, which leaves deleted nodes.
}


def squared_error(predicted, data):
    return predicted - data.get_label(), np.ones(len(predicted))


def train_lightgbm(spec, data, y, seed, path):
    import lightgbm as lgb

    params = {
        "num_leaves": 12,
        "learning_rate": 0.3,
        "min_data_in_leaf": 8,
        "min_data_per_group": 5,
        "cat_smooth": 1,
    }
    params.update({"verbose": -1, "num_threads": 1, "seed": seed}, **spec["params"])
    columns = [7, 8] if spec["categorical"] and not spec["input"].startswith("frame") else "auto"
    group = [30] * 20 if "rank" in params["objective"] else None
    train = lgb.Dataset(data[:600], y[:600], categorical_feature=columns, group=group, params=params)
    extra = {} if int(spec["version"][0]) >= 4 else {"categorical_feature": columns}
    if spec["custom"]:
        params["objective"] = squared_error
    if spec["early_stop"]:
        extra.update(
            valid_sets=[train.create_valid(data[600:], y[600:])],
            callbacks=[lgb.early_stopping(3, verbose=False)],
        )
    lgb.train(params, train, spec["rounds"], **extra).save_model(str(path))


def dmatrix(data, categorical, **extra):
    import xgboost as xgb

    if categorical:
        extra["enable_categorical"] = True
        if not hasattr(data, "columns"):
            extra["feature_types"] = ["q"] * NUMERIC + ["c", "c"]
    return xgb.DMatrix(data, **extra)


def train_xgboost(spec, data, y, seed, path):
    import xgboost as xgb

    params = {"nthread": 1, "seed": seed, "verbosity": 0}
    if spec["params"].get("booster") == "gblinear":
        data = data.copy()
        data[:, STAMP] = (data[:, STAMP] - 1.7e9) / 6000
        params["updater"] = "coord_descent"
    else:
        params.update(max_depth=4, tree_method="hist")
    params.update(spec["params"])
    train = dmatrix(data[:600], spec["categorical"], label=y[:600])
    if "rank" in params["objective"]:
        train.set_group([30] * 20)
    if params["objective"] == "survival:aft":
        train.set_float_info("label_lower_bound", y[:600])
        train.set_float_info("label_upper_bound", y[:600] * 1.5)
    extra = {"obj": squared_error} if spec["custom"] else {}
    if spec["early_stop"]:
        valid = dmatrix(data[600:], spec["categorical"], label=y[600:])
        extra.update(evals=[(valid, "valid")], early_stopping_rounds=3, verbose_eval=False)
    booster = xgb.train(params, train, spec["rounds"], **extra)
    if spec["prune"]:
        del params["tree_method"]
        params.update(process_type="update", updater="prune", gamma=spec["prune"])
        booster = xgb.train(params, train, spec["rounds"], xgb_model=booster)
    if path.suffix == ".snapshot":
        path.write_bytes(booster.__getstate__()["handle"])
    else:
        booster.save_model(str(path))


def load_xgboost(path):
    import xgboost as xgb

    if path.suffix != ".snapshot":
        return xgb.Booster(model_file=str(path))
    booster = xgb.Booster()
    booster.__setstate__({"handle": bytearray(path.read_bytes())})
    return booster


def every_tree(booster):
    """Return options for predict. In 0.90, DART drops trees at random unless it is given a limit."""
    import xgboost as xgb

    return {"ntree_limit": len(booster.get_dump())} if xgb.__version__ == "0.90" else {}


def predictor(library, path):
    """Load a model file; return predict(data, raw)."""
    if library == "lightgbm":
        import lightgbm as lgb

        booster = lgb.Booster(model_file=str(path))
        return lambda data, raw: booster.predict(data, raw_score=raw)
    booster = load_xgboost(path)
    return lambda data, raw: booster.predict(
        dmatrix(data, data.shape[1] > NUMERIC), output_margin=raw, **every_tree(booster)
    )


def numeric_splits(library, path):
    """Return the distinct (feature, threshold) pairs of a model."""
    if library == "lightgbm":
        text = path.read_text(encoding="utf-8")
        features, thresholds = (
            " ".join(re.findall(f"^{key}=(.*)$", text, re.M)).split()
            for key in ("split_feature", "threshold")
        )
        pairs = zip(map(int, features), map(float, thresholds), strict=True)
    else:
        booster = load_xgboost(path)
        if path.suffix not in (".json", ".ubj"):
            pairs = [
                (int(f), float(t)) for f, t in re.findall(r"\[f(\d+)<([^\]]+)\]", "".join(booster.get_dump()))
            ]
        else:
            document = json.loads(path.read_bytes() if path.suffix == ".json" else booster.save_raw("json"))
            inner = document["learner"]["gradient_booster"]
            trees = inner.get("gbtree", inner)["model"].get("trees", [])
            nodes = [
                node
                for tree in trees
                for node in zip(
                    tree["left_children"], tree["split_indices"], tree["split_conditions"], strict=True
                )
            ]
            pairs = [(feature, threshold) for left, feature, threshold in nodes if left != -1]
        pairs = [(feature, float(np.float32(threshold))) for feature, threshold in pairs]
    return sorted({pair for pair in pairs if pair[0] < NUMERIC})


def probe_rows(spec, matrix, path, rng):
    """Return rows that put awkward values where the model is known to look at them."""
    predict = predictor(spec["library"], path)
    lightgbm = spec["library"] == "lightgbm"
    takes_inf = lightgbm or spec["version"] < "1.4"
    f32, inf, pool = np.float32, np.inf, matrix[:200]

    def rows_with(feature, values, contrast, copies=1):
        """Prefer base rows whose score changes between the `contrast` values of this feature."""
        trials = np.tile(pool, (len(contrast), 1))
        trials[:, feature] = np.repeat(contrast, len(pool))
        scores = predict(as_input(spec, trials, matrix), True).reshape(len(contrast), len(pool), -1)
        sensitive = np.flatnonzero((scores != scores[0]).any((0, 2)))
        chosen = rng.choice(sensitive if len(sensitive) else len(pool), copies)
        rows = np.repeat(pool[chosen], len(values), axis=0)
        rows[:, feature] = np.tile(values, copies)
        return rows

    blocks = [matrix[-80:], np.full((1, matrix.shape[1]), np.nan), np.zeros((1, matrix.shape[1]))]
    splits = numeric_splits(spec["library"], path)
    order = sorted(
        rng.permutation(len(splits)), key=lambda i: 1e-34 < abs(splits[i][1]) < 1e30
    )  # Odd ones first.
    for feature, threshold in (splits[i] for i in order[:30]):
        near = f32(threshold)
        below, above = float(np.nextafter(near, f32(-inf))), float(np.nextafter(near, f32(inf)))
        values = [below, float(near), above, np.nextafter(threshold, -inf)]
        values += [threshold, np.nextafter(threshold, inf)] if lightgbm else [(below + threshold) / 2]
        if spec["input"].startswith("int"):
            values += [np.floor(threshold), np.floor(threshold) + 1]
        values = [value for value in values if takes_inf or abs(value) <= np.finfo(f32).max]
        if values:
            blocks.append(
                rows_with(feature, values, [min(values), max(values), np.nan][: 2 + (abs(threshold) > 1e30)])
            )
    zero = float(f32(1e-35))
    sizes = [
        0.0,
        5e-324,
        1e-40,
        1e-35,
        zero,
        np.nextafter(zero, 1),
        float(np.nextafter(f32(zero), f32(1))),
        3e38,
    ]
    sizes += [1e300, 2e300, inf] if takes_inf else []
    for feature in range(NUMERIC):
        some = sizes if feature in (1, 2, PRESENT) else [0.0, zero, sizes[-1]]
        blocks.append(
            rows_with(feature, [np.nan] + some + [-size for size in some], [-1.0, 0.0, 1.0, 2e9, np.nan])
        )
    for feature in range(NUMERIC, matrix.shape[1]):
        known = np.unique(matrix[:, feature][~np.isnan(matrix[:, feature])])
        pick = rng.choice(known)
        odd = [
            np.nan,
            0.0,
            -0.0,
            -1e-40,
            -0.5,
            -1,
            -7,
            0.5,
            pick,
            pick + 0.9,
            pick + 1 - 1e-9,
            31,
            32,
            63,
            64,
            known[-1],
            known[-1] + 1,
        ]
        odd += [pick + 256, pick + 65536, 2**24, 2**31 - 1, 2**31, 2**32 + pick, 1e30] + (
            [inf, -inf] if takes_inf else []
        )
        blocks.append(rows_with(feature, odd, known[:8], copies=2))
    return np.vstack(blocks)


def read_input(path):
    return np.load(path) if path.suffix == ".npy" else pd.read_parquet(path)


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def save_other_answers(folder, model, rows):
    """Current releases cannot load a legacy file, so the tests cannot ask the installed one for these."""
    booster = load_xgboost(model)
    leaves = booster.predict(dmatrix(rows, False), pred_leaf=True)
    shap = booster.predict(dmatrix(rows, False), pred_contribs=True)
    margin = np.random.RandomState(SEED).normal(size=shap.shape[:-1]).astype(np.float32)
    matrix = dmatrix(rows, False)
    matrix.set_base_margin(margin.ravel())
    from_margin = booster.predict(matrix, output_margin=True, **every_tree(booster))
    np.savez(folder / "other.npz", leaves=leaves, shap=shap, margin=margin, from_margin=from_margin)


def build(spec, folder):
    library = spec["library"]
    assert __import__(library).__version__ == spec["version"]
    seed = zlib.crc32(spec["name"].encode(), SEED) % 2**31
    rng = np.random.RandomState(seed)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    model = folder / (spec["model"] or ("model.txt" if library == "lightgbm" else "model.json"))
    matrix, signal = training_data(spec, rng)
    train = train_lightgbm if library == "lightgbm" else train_xgboost
    train(spec, as_input(spec, matrix, matrix), labels(spec, signal), seed, model)
    data = as_input(spec, probe_rows(spec, matrix, model, rng), matrix, rng)
    source = folder / ("input.npy" if isinstance(data, np.ndarray) else "input.parquet")
    np.save(source, data) if isinstance(data, np.ndarray) else data.to_parquet(source, index=False)
    for name, raw in (("expected", False), ("expected_raw", True)):  # From the files alone, as a user would.
        np.save(folder / f"{name}.npy", predictor(library, model)(read_input(source), raw))
    if "legacy" in spec["name"]:
        save_other_answers(folder, model, read_input(source)[:OTHER_ANSWER_ROWS])
    facts = {key: spec[key] for key in ("library", "version", "about")}
    write_json(folder / "case.json", {**facts, "model": model.name, "input": source.name})


def note(folder, flag):
    write_json(folder / "case.json", {**json.loads((folder / "case.json").read_text()), flag: True})


def compare_with_current(spec, folder):
    facts = json.loads((folder / "case.json").read_text())
    data = read_input(folder / facts["input"])
    try:
        predict = predictor(spec["library"], folder / facts["model"])
    except ValueError:  # XGBoostError is one.
        note(folder, "refused_by_current")
        return
    if (
        spec["library"] == "xgboost"
        and isinstance(data, np.ndarray)
        and np.isinf(data.astype(np.float32)).any()
    ):
        import xgboost as xgb  # A current DMatrix refuses infinities; inplace_predict takes them.

        booster = xgb.Booster(model_file=str(folder / facts["model"]))

        def predict(data, raw):
            return booster.inplace_predict(data, predict_type="margin" if raw else "value")

    answers = {"": predict(data, False), "_raw": predict(data, True)}
    if not all(
        np.array_equal(np.load(folder / f"expected{key}.npy"), got, equal_nan=True)
        for key, got in answers.items()
    ):
        for key, got in answers.items():
            np.save(folder / f"current{key}.npy", got)
        note(folder, "differs_in_current")


def read_case(name):
    options = tomllib.loads(Path(__file__).with_name("corpus_cases.toml").read_text())[name]
    prefix, version, _ = name.split("-", 2)
    own = {key: options.pop(key) for key in ("about", *DEFAULTS) if key in options}
    library = "lightgbm" if prefix == "lgb" else "xgboost"
    return {**DEFAULTS, **own, "params": options, "library": library, "version": version, "name": name}


def main(step, *names):
    warnings.simplefilter("ignore")
    for name in names:
        spec = read_case(name)
        print(step, name, flush=True)
        folder = CORPUS / name
        if step == "build":
            build(spec, folder)
            continue
        __import__(spec["library"])
        # In a child, because current XGBoost crashes on some older files instead of raising.
        child = multiprocessing.get_context("fork").Process(target=compare_with_current, args=(spec, folder))
        child.start()
        child.join()
        if child.exitcode < 0:
            note(folder, "refused_by_current")
        elif child.exitcode:
            sys.exit(child.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])
