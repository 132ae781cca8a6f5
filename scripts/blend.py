"""A blend of binary classifiers from every library, for the tests and for make_fixtures.py."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

NUMBERS = ["age", "income", "visits"]
TOWNS = ["Pune", "Oslo", "Lima", "Cork", "Bern"]


def sample(seed, count):
    """Return a frame and its labels. `store` is a category column of numbers."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, len(NUMBERS))), columns=NUMBERS)
    frame.loc[::11, "income"] = np.nan
    frame["town"] = pd.Categorical(random.choice(TOWNS, count), TOWNS)
    frame["store"] = pd.Categorical(random.choice([412, 7, 90], count), [7, 90, 412])
    signal = (
        frame.age * frame.visits + frame.income.fillna(1) + frame.town.cat.codes % 3 + (frame.store == 90)
    )
    return frame, signal.to_numpy() > 1.3


def train():
    """By name. The forest takes `store` as a number, and does without `town`."""
    frame, labels = sample(0, 800)
    quiet = {"thread_count": 1, "logging_level": "Silent", "allow_writing_files": False}
    members = {
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1),
        "xgboost": xgboost.XGBClassifier(n_estimators=8, max_depth=4, enable_categorical=True, n_jobs=1),
        "catboost": catboost.CatBoostClassifier(12, depth=4, cat_features=["town", "store"], **quiet),
        "forest": RandomForestClassifier(8, max_depth=5, random_state=0),
        "histogram": HistGradientBoostingClassifier(max_iter=8, categorical_features="from_dtype"),
    }
    return {name: member.fit(_own_columns(name, frame), labels) for name, member in members.items()}


def probabilities(members, frame):
    """(rows, members): each trainer's own probability of the second class."""
    columns = [member.predict_proba(_own_columns(name, frame))[:, 1] for name, member in members.items()]
    return np.column_stack(columns)


def raw_scores(members, frame):
    return np.column_stack(
        [
            members["lightgbm"].predict(frame, raw_score=True),
            members["xgboost"].predict(frame, output_margin=True),
            members["catboost"].predict(frame, "RawFormulaVal"),
            members["forest"].predict_proba(_own_columns("forest", frame))[:, 1],
            members["histogram"].decision_function(frame),
        ]
    )


def _own_columns(name, frame):
    return frame.drop(columns="town") if name == "forest" else frame
