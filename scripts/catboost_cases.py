"""Tiny CatBoost models of every kind. The tests train them, and so does make_catboost_corpus.py.

It runs beside old releases of CatBoost and of Python, so it imports nothing of treecomp.
"""

import json
import sys
import tempfile
from pathlib import Path

import catboost
import numpy as np
import pandas as pd

NUMBERS = ["plain", "gappy", "also gappy", "squared"]
LABELS = ["flag", "level", "kind", "long"]
_LABEL_COUNTS = (2, 4, 12, 150)
_EVERY_CTR = [
    "Borders:TargetBorderCount=3",
    "Buckets:TargetBorderCount=3:Prior=-1/1:Prior=2.5",
    "BinarizedTargetMeanValue:TargetBorderCount=3",
    "Counter",
]
_COMBINED = {"iterations": 201, "model_size_reg": 0}  # With fewer trees, CatBoost combines no features.

# Keys besides these three are CatBoost's parameters. "labels": it has the category columns too.
# "target": a key of `targets`. "class": the class that trains it.
KINDS = {
    "numeric": {},
    "nan-high": {"nan_mode": "Max"},
    "stumps": {"depth": 1},
    "depth-4": {"depth": 4},
    "depth-8": {"depth": 8},
    "many-borders": {"depth": 10, "border_count": 1000},
    "depthwise": {"grow_policy": "Depthwise"},
    "lossguide": {"grow_policy": "Lossguide", "nan_mode": "Max"},
    "one-hot": {"labels": True, "one_hot_max_size": 255},
    "ctrs": {"labels": True, "nan_mode": "Max", "depth": 4, **_COMBINED},
    "every-ctr": {
        "labels": True,
        "depth": 4,
        "simple_ctr": _EVERY_CTR,
        "combinations_ctr": _EVERY_CTR,
        **_COMBINED,
    },
    "two-target-borders": {"labels": True, "simple_ctr": ["Borders", "Borders:TargetBorderCount=4"]},
    "lossguide-ctrs": {"labels": True, "grow_policy": "Lossguide"},
    "logloss": {"labels": True, "target": "yes or no", "class": "CatBoostClassifier"},
    "cross-entropy": {"loss_function": "CrossEntropy", "target": "chance", "class": "CatBoostClassifier"},
    "multiclass": {"labels": True, "target": "letters", "class": "CatBoostClassifier", "depth": 4},
    "multiclass-depthwise": {"grow_policy": "Depthwise", "target": "evens", "class": "CatBoostClassifier"},
    "absent-classes": {"classes_count": 8, "target": "evens", "class": "CatBoostClassifier", "depth": 3},
    "one-vs-all": {"loss_function": "MultiClassOneVsAll", "target": "evens", "class": "CatBoostClassifier"},
    "multilabel": {"loss_function": "MultiLogloss", "target": "two flags", "class": "CatBoostClassifier"},
    "multi-rmse": {"labels": True, "loss_function": "MultiRMSE", "target": "pair"},
    "quantiles": {"loss_function": "MultiQuantile:alpha=0.1,0.5,0.9"},
    "uncertainty": {"loss_function": "RMSEWithUncertainty"},
    "poisson": {"loss_function": "Poisson", "target": "positive"},
    "tweedie": {"loss_function": "Tweedie:variance_power=1.5", "target": "positive"},
    "ranker": {"loss_function": "YetiRank", "target": "evens", "class": "CatBoostRanker"},
}


def sample(seed, count, unseen_labels=0):
    """Return a frame, and a signal that depends on all its columns."""
    random = np.random.RandomState(seed)
    numbers = random.normal(size=(count, len(NUMBERS)))
    flag, level, kind, long = (random.randint(size + unseen_labels, size=count) for size in _LABEL_COUNTS)
    signal = numbers[:, 0] + numbers[:, 1] * (kind % 3) + numbers[:, 2] + numbers[:, 3] ** 2 + np.sin(long)
    signal += 2 * ((flag + level + kind) % 2) + flag
    numbers[:, 1:3][random.uniform(size=(count, 2)) < 0.1] = np.nan
    frame = pd.DataFrame(numbers, columns=NUMBERS)
    frame["flag"] = [f"é{code}" for code in flag]
    frame["level"] = level - 2
    frame["kind"] = [f"kind {code}" for code in kind]
    frame["long"] = [
        ("label-0123456789" * 10)[: code + 1] for code in long
    ]  # CityHash branches on the length.
    return frame, signal


def targets(signal):
    quarter = np.digitize(signal, [1, 2.5, 4])
    return {
        "number": signal,
        "positive": np.exp(signal / 4),
        "pair": np.column_stack([signal, -signal * signal]),
        "yes or no": np.where(signal > 2, "yes", "no"),
        "chance": (signal > 2) * 0.8,
        "letters": np.array(list("dcba"))[quarter],
        "evens": quarter * 2,
        "two flags": np.column_stack([signal > 2, quarter % 2]).astype(int),
    }


def train(kind, row_count=600, **changes):
    parameters = {"iterations": 20, "learning_rate": 0.2, **KINDS[kind], **changes}
    frame, signal = sample(0, row_count)
    labels = LABELS if parameters.pop("labels", False) else []
    target = targets(signal)[parameters.pop("target", "number")]
    class_name = parameters.pop("class", "CatBoostRegressor")
    groups = np.arange(row_count) // 20 if class_name == "CatBoostRanker" else None
    pool = catboost.Pool(frame[NUMBERS + labels], target, labels, group_id=groups)
    quiet = {"thread_count": 1, "logging_level": "Silent", "allow_writing_files": False}
    return getattr(catboost, class_name)(**parameters, **quiet).fit(pool)


def probes(model, count=600):
    """Rows with unseen labels, of which every other has its numbers on and beside the borders, or odd."""
    frame, _ = sample(1, count, unseen_labels=1)
    random = np.random.RandomState(2)
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json", format="json")
        features = json.loads(Path(folder, "model.json").read_bytes())["features_info"]["float_features"]
    for name, feature in zip(NUMBERS, features):  # noqa: B905  Old Pythons have no `strict`.
        borders = np.array(feature["borders"] or [0], np.float32)
        with np.errstate(over="ignore"):
            after = np.nextafter(borders, np.float32(np.inf)).astype(float)
        middle = (borders + after) / 2
        odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e300, -1e300] * max(1, len(borders) // 8)
        beside_middle = [np.nextafter(middle, side) for side in (-np.inf, np.inf)]
        values = frame[name].to_numpy(copy=True)
        values[::2] = random.choice(np.concatenate([borders, after, middle, *beside_middle, odd]), count // 2)
        frame[name] = values
    return frame[list(model.feature_names_)]


def raw_scores(model, rows, **options):
    return catboost.CatBoost.predict(model, rows, "RawFormulaVal", **options)  # Not every class takes a type.


def predictions(model, rows):
    """What a compiled model's `predict` stands for."""
    if not isinstance(model, catboost.CatBoostClassifier):
        return model.predict(rows)
    chances = model.predict_proba(rows)
    return chances[:, 1] if raw_scores(model, rows).ndim == 1 else chances


def save_case(kind, folder):
    model = train(kind, 300, **({} if "iterations" in KINDS[kind] else {"iterations": 6}))
    rows = probes(model, 200)
    folder.mkdir(parents=True, exist_ok=True)
    model.save_model(str(folder / "model.cbm"))
    columns = {name: np.array(rows[name].tolist()) for name in rows}
    answers = {"raw": raw_scores(model, rows), "final": predictions(model, rows)}
    np.savez_compressed(folder / "input.npz", **columns)
    np.savez_compressed(folder / "expected.npz", **answers)


if __name__ == "__main__":
    corpus, *kinds = sys.argv[1:]
    for name in kinds:
        save_case(name, Path(corpus, f"{catboost.__version__}-{name}"))
