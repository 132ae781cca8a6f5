"""Damaged .cbm files, and the CatBoost models and objects that are refused."""

import random
import tracemalloc

import catboost
import numpy as np
import pytest

import treecomp
from scripts import catboost_cases as cases
from tests.importers.test_damage import mutate_bytes
from tests.support.catboost_models import CORPUS, trained
from tests.support.plans import forest_of
from treecomp import ModelError, UnsupportedModelError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SAMPLES = [
    "0.22-nan-high",
    "0.26.1-lossguide-ctrs",
    "0.26.1-absent-classes",
    "1.0.6-one-hot",
    "1.2.10-logloss",
]
QUIET = {"iterations": 3, "thread_count": 1, "logging_level": "Silent", "allow_writing_files": False}


def overwrite_word(data, chance):
    """Offsets and counts are aligned words, and most lie near the start."""
    at = 4 * int(chance.random() ** 3 * len(data) / 4)
    old = int.from_bytes(data[at : at + 4], "little")
    new = chance.choice([0, 1, 17, old + 1, old - 1, old + 4, 2 * old, 2**24, 2**31 - 1, 2**31, -1, -4])
    return data[:at] + (new % 2**32).to_bytes(4, "little") + data[at + 4 :]


def flip_bit(data, chance):
    at = chance.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_cut_file(sample):
    data = (CORPUS / sample / "model.cbm").read_bytes()
    for end in [*range(0, len(data), len(data) // 60), *range(len(data) - 15, len(data))]:
        with pytest.raises(ModelError):
            forest_of(data[:end])


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("mutate", [mutate_bytes, overwrite_word, flip_bit])
def test_a_mutant_is_refused_or_is_a_model_that_runs(sample, mutate, rounds=100):
    data, chance = (CORPUS / sample / "model.cbm").read_bytes(), random.Random(sample)
    original = forest_of(data).to_bytes()
    refused = 0
    for _ in range(rounds):
        mutant = mutate(data, chance)
        try:
            forest = forest_of(mutant)
        except ModelError:
            refused += 1
            continue
        if forest.to_bytes() != original and forest.schema.feature_count < 100:
            rows = np.ones((70, forest.schema.feature_count))
            assert len(treecomp.compile(mutant).predict(rows)) == 70
    assert refused


@pytest.mark.parametrize("rest", [b"\xff" * 12, b"\xff\xff\xff\x7f" + bytes(64), bytes(64)], ids=range(3))
def test_absurd_sizes(rest):
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="damaged"):
            forest_of(b"CBM1" + rest)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (b"FlabuffersModel_v1", b"FlabuffersModel_v2", "format"),
        (b"static_provider_v1", b"static_provider_v2", "part"),
    ],
)
def test_what_a_later_release_may_add(old, new, named):
    data = (CORPUS / "1.2.10-logloss/model.cbm").read_bytes()
    with pytest.raises(UnsupportedModelError, match=rf"the {named} '{new.decode()}'.*Upgrade"):
        forest_of(data.replace(old, new))


def test_text_features():
    words = np.array([[f"a b{number % 7} c{number % 3}"] for number in range(300)], object)
    live = catboost.CatBoostClassifier(**QUIET).fit(words, np.arange(300) % 3, text_features=[0])
    with pytest.raises(UnsupportedModelError, match="has text features"):
        treecomp.compile(live)


def test_embedding_features():
    vectors = np.random.default_rng(0).normal(size=(100, 3))
    pool = catboost.Pool([[vector] for vector in vectors], vectors[:, 0] > 0, embedding_features=[0])
    with pytest.raises(UnsupportedModelError, match="has embedding features"):
        treecomp.compile(catboost.CatBoostClassifier(**QUIET).fit(pool))


def test_a_model_saved_without_its_tables():
    with pytest.raises(UnsupportedModelError, match=r"lacks the tables.*final_ctr_computation_mode"):
        treecomp.compile(cases.train("logloss", final_ctr_computation_mode="Skip"))


@pytest.mark.parametrize("kind", ["numeric", "logloss"])
def test_the_json_export_points_to_cbm(kind, tmp_path):
    trained(kind)[0].save_model(tmp_path / "model.json", format="json")
    with pytest.raises(UnsupportedModelError, match=r"CatBoost's JSON export.*model\.cbm"):
        treecomp.compile(tmp_path / "model.json")


def test_a_pool_is_neither_a_model_nor_rows(tmp_path):
    live, rows = trained("numeric")
    pool = catboost.Pool(rows.clip(-9, 9), np.arange(len(rows)))
    with pytest.raises(ModelError, match="holds training data"):
        treecomp.compile(pool)
    with pytest.raises(treecomp.InputError, match="data that it was made from"):
        treecomp.compile(live).predict(pool)
    pool.quantize()
    pool.save(str(tmp_path / "pool.bin"))
    with pytest.raises(ModelError, match="quantized Pool"):
        treecomp.compile(tmp_path / "pool.bin")


def test_an_unfitted_model():
    with pytest.raises(ModelError, match="CatBoostRegressor is not fitted"):
        treecomp.compile(catboost.CatBoostRegressor())


def test_a_subclass_with_its_own_predict():
    class Clipped(catboost.CatBoostRegressor):
        def predict(self, data):
            return super().predict(data).clip(0)

    with pytest.raises(UnsupportedModelError, match="has its own predict"):
        treecomp.compile(Clipped(**QUIET).fit([[1], [2], [3]], [1, 2, 3]))
