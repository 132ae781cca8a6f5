"""Frames with labels of text and of numbers, and models that are trained on them."""

import lightgbm
import numpy as np
import pandas as pd

CITIES = ["Bern", "Oslo", "Rome", "東京", 'a "quoted" */ /* ??/', "back\\", "line\nbreak", " "]
SHOPS = [7, 99, 412, 1000, 5000, -3]


def make_frame(count, seed, cities=CITIES, shops=SHOPS):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": np.where(random.random(count) < 0.1, np.nan, random.normal(40, 10, count)),
            "city": pd.Categorical(random.choice(cities, count), cities),
            "the */ année": random.normal(size=count),
            "shop": pd.Categorical(random.choice(shops, count), shops),
        }
    )


def make_target(frame):
    columns = [each.cat.codes if each.dtype == "category" else each.fillna(0) for _, each in frame.items()]
    return sum(np.sin(column * (number + 1.0)) for number, column in enumerate(columns))


def train_lightgbm(frame, target=None, **settings):
    settings |= {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    return lightgbm.train(
        settings, lightgbm.Dataset(frame, make_target(frame) if target is None else target), 12
    )
