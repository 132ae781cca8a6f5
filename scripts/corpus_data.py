"""The training data of the corpus: each column provokes one kind of threshold."""

import re

import numpy as np
import pandas as pd

NAMES = ["plain", "gappy", "zeros", "count", "stamp", "present", "tiny", "colour", "shop"]
NUMERIC = 7
COUNT, STAMP, PRESENT = 3, 4, 5


def training_data(spec, rng, rows=900):
    """Return features and a noisy signal."""
    normal = rng.normal(size=(rows, 4))
    zeros = normal[:, 2] * (rng.rand(rows) > 0.35)
    count = rng.randint(-3, 9, rows).astype(float)
    stamp = 1.7e9 + rng.randint(0, 6000, rows)  # Neighbours are not distinct in float32.
    gap, absent = rng.rand(2, rows) < 0.25
    columns = [
        normal[:, 0],
        normal[:, 1].copy(),
        zeros,
        count,
        stamp,
        1.0 * (rng.rand(rows) < 0.5),
        normal[:, 3] * 1e-30,
    ]
    terms = [
        np.sin(2 * normal[:, 0]),
        np.where(gap, rng.choice([-1.5, 1.5]), normal[:, 1]),
        np.sign(zeros) + 0.5 * (zeros == 0),
    ]
    terms += [count / 4, np.cos((stamp - 1.7e9) / 1200), 1.5 * absent, np.tanh(normal[:, 3])]
    if spec["nan"]:
        columns[1][gap] = np.nan
        columns[PRESENT][absent] = np.nan  # Only its absence matters: the split is "missing or not".
    if spec["categorical"]:
        for size in (5, 45):
            index = rng.randint(0, size, rows)
            ids = (
                np.sort(rng.choice(3000, size, replace=False))
                if spec["categorical"] == "wide" and size > 5
                else np.arange(size)
            )
            columns.append(np.where(spec["nan"] & (rng.rand(rows) < 0.08), np.nan, ids[index]))
            terms.append(rng.normal(size=size)[index] + rng.normal() * np.isnan(columns[-1]))
    weights = rng.uniform(0.6, 1.4, (len(terms), max(spec["outputs"], spec["params"].get("num_class", 1))))
    weights[:, 1:] *= rng.choice([-1, 1], weights[:, 1:].shape)
    signal = np.column_stack(terms) @ weights + rng.normal(scale=0.6, size=(rows, weights.shape[1]))
    return np.column_stack(columns), (signal - signal.mean(0)) / signal.std(0) + 0.3


def labels(spec, signal):
    objective = spec["params"]["objective"]
    if spec["target"] == "classes-but-last":
        return signal[:, :-1].argmax(1)
    if "multi" in objective:
        return (signal + np.linspace(0, 0.6, signal.shape[1])).argmax(1)
    y = signal + np.arange(signal.shape[1]) / 2 if spec["outputs"] > 1 else signal[:, 0]
    if "binary" in objective:
        return (y > 0.6).astype(float)
    if "entropy" in objective or "logistic" in objective:
        return 1 / (1 + np.exp(-2 * y))
    if "rank" in objective:
        return np.clip(np.round(y + 1), 0, 3)
    return np.exp(y) if re.search("poisson|gamma|tweedie|survival|log|mape", objective) else 3 * y


def as_input(spec, matrix, seen, rng=None):
    """Give `matrix` the case's input type. With `rng`, a frame gets its categories shuffled."""
    if not spec["input"].startswith("frame"):
        if rng is None:
            return matrix
        if spec["input"].startswith("int"):
            matrix = np.clip(np.nan_to_num(np.round(matrix)), -(2**31), 2**31 - 1)
        return np.ascontiguousarray(matrix.astype(spec["input"]))
    frame = pd.DataFrame(matrix[:, :NUMERIC], columns=NAMES[:NUMERIC])
    if spec["input"] == "frame-nullable":
        frame["gappy"] = frame["gappy"].astype("Float64")
        frame["count"] = frame["count"].clip(-1e9, 1e9).round().astype("Int64")
        frame["present"] = (frame["present"] > 0.5).astype("boolean").mask(frame["present"].isna())
    for column in range(NUMERIC, matrix.shape[1]):
        name = NAMES[column]
        prefix = "é " if spec["library"] == "lightgbm" else "c "
        known = {
            value: f"{prefix}{name}{int(value)}" for value in np.unique(seen[:, column]) if value == value
        }
        categories = list(known.values())  # In numeric order, which is not the order of the strings.
        # XGBoost with an encoder refuses an unseen label, so only LightGBM is given one.
        other = "unseen" if rng is not None and spec["library"] == "lightgbm" else None
        if rng is not None:
            categories = [str(label) for label in rng.permutation(categories + ([other] if other else []))]
        values = [known.get(value, other) if value == value else None for value in matrix[:, column]]
        frame[name] = pd.Categorical(values, categories=categories)
    return frame
