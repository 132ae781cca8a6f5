"""Native code gives CatBoost's labels the hashes that Python does."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treecomp
from treecomp import InputError
from treecomp.inputs.labels.open_codebooks import HASHES

RANDOM = np.random.default_rng(0)
TEXTS = [
    "".join(RANDOM.choice(list(letters), size)) for letters in ("ab\0 c", "aé€🌳") for size in range(270)
]
INTEGERS = [
    0,
    -(2**63),
    2**63 - 1,
    *(sign * (10**power - less) for sign in (1, -1) for power in range(19) for less in (0, 1)),
]


def labelled(count):
    columns = {name: [f"{name}{value}" for value in RANDOM.integers(0, 3000, count)] for name in "abc"}
    return pd.DataFrame(columns | {"d": RANDOM.integers(-3000, 3000, count)})


@pytest.fixture(scope="module")
def trainer():
    catboost = pytest.importorskip("catboost")  # The emulated systems go without it.
    frame = labelled(6000)
    target = sum(frame[name].astype(str).str[-1].astype(int) for name in frame)
    options = {"max_ctr_complexity": 1, "thread_count": 1, "verbose": False, "allow_writing_files": False}
    return catboost.CatBoostRegressor(20, cat_features=list(frame), **options).fit(frame, target)


@pytest.fixture(scope="module")
def model(trainer):
    compiled = treecomp.compile(trainer)
    compiled.predict(labelled(1))
    return compiled


def test_labels_of_every_size():
    corpus = Path(__file__).parents[2] / "corpus/catboost"
    assert treecomp.compile(corpus / "1.2.10-every-ctr/model.cbm").target  # That links the native hashes.
    others = [np.str_("a"), np.int64(-5), np.int8(3), True, 2**70, 3.0, b"\xff"]
    for labels in (TEXTS, INTEGERS, others):
        wanted = list(map(HASHES.find, labels))
        assert_array_equal(HASHES.hash_natively(np.array(labels, object)), wanted)
    for text_type in (pa.string(), pa.large_string(), pa.string_view()):
        chunks = pa.chunked_array([TEXTS[:9], TEXTS[9:]], text_type)[2:]
        assert_array_equal(HASHES.hash_natively(chunks), list(map(HASHES.find, TEXTS[2:])))


FORMS = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "categories": lambda frame: frame.astype("category"),
    "polars": pl.from_pandas,
    "Arrow": pa.table,
    "lists": lambda frame: frame.to_numpy(object).tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_frames_with_thousands_of_labels(trainer, model, form):
    for count in (1, 1, 1000, 1000, 9000):
        frame = labelled(count)
        assert_array_equal(model.predict(FORMS[form](frame)), trainer.predict(frame))


@pytest.mark.parametrize("count", [2, 9000])
@pytest.mark.parametrize(("label", "message"), [("\ud800", "not valid Unicode"), (None, "a missing value")])
def test_a_label_without_a_hash_is_refused(model, count, label, message):
    frame = labelled(count).astype(object)
    model.predict(frame)
    frame.loc[1, "b"] = label
    with pytest.raises(InputError, match=f"'b' holds .*{message}"):
        model.predict(frame)


@pytest.mark.parametrize("count", [2, 2000, 9000])
def test_a_null_in_arrow_is_refused(model, count):
    frame = labelled(count)
    model.predict(pa.table(frame))
    frame.loc[1, "b"] = None
    with pytest.raises(InputError, match="'b' holds a missing value"):
        model.predict(pa.table(frame))
