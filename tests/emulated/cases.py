"""Models of every shape, with rows that trouble them and their trainers' answers."""

import functools
from dataclasses import dataclass, replace

import lightgbm
import numpy as np
import xgboost

from tests.support.forests import RandomModel, Recipe

BOUND_COUNTS = (1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 254, 255, 256, 600)
ODD_CATEGORIES = (np.nan, np.inf, -np.inf, -0.5, -1, 2.0**31, -(2.0**31), 2.0**32, 1e30, -1e30)
BLOCK = 512


class EvenModel(RandomModel):
    """Every leaf is as likely as any other, so that the plan traverses whole trees."""

    def _tree(self, number):
        return _evenly_counted(super()._tree(number))


class LopsidedModel(RandomModel):
    """Hardly a training row went left, so the plan traverses little of each tree. Our rows go anywhere."""

    def _tree(self, number):
        nodes = super()._tree(number)
        for node in nodes:
            if "children" in node:
                left, right = (nodes[child] for child in node["children"])
                left["count"] = node["count"] // 1000
                right["count"] = node["count"] - left["count"]
        return nodes


class FullLopsidedModel(LopsidedModel):
    """Every tree has the most leaves, so that tails pay even where a leaf's number is one byte."""

    def _tree(self, number):
        return super()._tree(0)


class BoundsModel(RandomModel):
    """Feature i has just BOUND_COUNTS[i] thresholds, in search trees that let a row meet each of them."""

    def __init__(self, recipe):
        super().__init__(replace(recipe, features=len(BOUND_COUNTS), trees=0))
        self.pools = [np.sort(self.random.normal(size=count)) for count in BOUND_COUNTS]
        parts = [(n, part) for n, pool in enumerate(self.pools) for part in np.split(pool, [200, 400])]
        self.trees = [self._search_tree(feature, part) for feature, part in parts if len(part)]
        self.recipe = replace(self.recipe, trees=len(self.trees))

    def _search_tree(self, feature, thresholds):
        nodes = [{"within": thresholds}]
        for node in nodes:
            node["value"] = float(self.random.normal())
            if len(within := node.pop("within")):
                half = len(within) // 2
                node |= {"feature": feature, "threshold": float(within[half]), "missing": 2}
                node |= {"default_left": half % 2, "children": [len(nodes), len(nodes) + 1]}
                nodes += [{"within": within[:half]}, {"within": within[half + 1 :]}]
        return _evenly_counted(nodes)


class GrownModel(EvenModel):
    """Its thresholds are so many, and distinct, that it is walked."""

    def _pool(self):
        return self.random.normal(size=self.recipe.thresholds)


def _evenly_counted(nodes):
    for node in reversed(nodes):
        node["count"] = sum(nodes[child]["count"] for child in node.get("children", ())) or 1
    return nodes


_MODELS = {
    **{f"{n}-leaves": (EvenModel, Recipe(seed=n, leaves=n, trees=18)) for n in (2, 8, 16, 32, 64, 128, 256)},
    "512-leaves": (EvenModel, Recipe(seed=13, leaves=512, trees=3)),
    "bounds": (BoundsModel, Recipe(seed=1)),
    "multiclass": (RandomModel, Recipe(seed=2, outputs=3, features=11, thresholds=300)),
    "categorical": (RandomModel, Recipe(seed=3, trees=18, categories=100)),
    "wide": (EvenModel, Recipe(seed=8, leaves=24, trees=70, features=90, thresholds=3)),
    "small-categorical": (EvenModel, Recipe(seed=10, leaves=9, trees=33, categories=12)),
    "many-categories": (RandomModel, Recipe(seed=9, trees=12, categories=600)),
    "sparse-categories": (RandomModel, Recipe(seed=12, trees=4, categories=9, category_spacing=700)),
    "lopsided": (LopsidedModel, Recipe(seed=4, leaves=300, trees=18)),
    "deep": (EvenModel, Recipe(seed=5, leaves=1100, trees=3, features=9, categories=20)),
    "small-lopsided": (FullLopsidedModel, Recipe(seed=14, leaves=256, trees=35, lean=0.5)),
    "very-deep": (EvenModel, Recipe(seed=11, leaves=4000, trees=1, lean=None)),
    "grown": (GrownModel, Recipe(seed=15, leaves=6000, trees=2, thresholds=9000, lean=None)),
    "linear": (RandomModel, Recipe(seed=6, features=11, categories=5, linear=True)),
    "deep-linear": (EvenModel, Recipe(seed=7, leaves=1100, trees=2, linear=True)),
}
NAMES = [f"lightgbm-{name}" for name in _MODELS]
NAMES += [f"xgboost-{name}" for name, (_, recipe) in _MODELS.items() if not recipe.linear]
NAMES += ["vectors-2", "vectors-9"]


@dataclass(frozen=True)
class Case:
    source: str | bytes
    rows: np.ndarray
    booster: object

    def scores(self, rows, *, raw, iterations=range(0)):
        if isinstance(self.booster, lightgbm.Booster):
            return self.booster.predict(rows, iterations.start, len(iterations), raw, num_threads=1)
        span = iterations.start, iterations.stop
        return self.booster.inplace_predict(
            rows, iteration_range=span, predict_type="margin" if raw else "value"
        )

    def leaves(self, rows):
        """XGBoost takes no infinities here."""
        if isinstance(self.booster, lightgbm.Booster):
            return self.booster.predict(rows, pred_leaf=True, num_threads=1)
        return self.booster.predict(xgboost.DMatrix(rows, nthread=1), pred_leaf=True)


@functools.cache
def case(name):
    library, _, model = name.partition("-")
    if library == "vectors":
        return _with_vector_leaves(int(model))
    kind, recipe = _MODELS[model]
    made = kind(recipe)
    if library == "lightgbm":
        return Case(text := made.lightgbm_text(), _rows(made), lightgbm.Booster(model_str=text))
    data = made.xgboost_json()
    return Case(data, _rows(made), xgboost.Booster({"nthread": 1}, model_file=bytearray(data)))


def _with_vector_leaves(outputs):
    rows = np.random.default_rng(0).normal(size=(2 * BLOCK + 70, 9))
    settings = {"multi_strategy": "multi_output_tree", "max_depth": 4, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(rows, np.sin(rows[:, :outputs])), 35)
    return Case(bytes(booster.save_raw("json")), rows, booster)


def _rows(made):
    """One float32 tie with a threshold sends a whole block to a second search, which would hide the first.

    So the first block is full of ties, the second has none, the third has one row of them, and so on.
    The search by short keys needs a block with few values even near a threshold, which is the last whole one.
    """
    rows = made.rows(8 * BLOCK if isinstance(made, BoundsModel) else 3 * BLOCK + 70)
    if made.recipe.categories:
        rows[: len(ODD_CATEGORIES), -1] = ODD_CATEGORIES
    calm = np.arange(len(rows)) // BLOCK % 3 > 0
    calm[3 * BLOCK - 3] = False
    with np.errstate(over="ignore"):
        for column, pool in zip(rows.T, made.pools, strict=True):
            tied = np.isin(column.astype("f4"), np.append(pool, np.inf).astype("f4"))
            column[tied & calm] = made.random.choice(column[~tied], (tied & calm).sum())
    whole_blocks = len(rows) // BLOCK * BLOCK
    return np.insert(rows, whole_blocks, made.calm_rows(BLOCK), axis=0)
