"""Models from many releases of both trainers, against the answers of the release that saved each.

scripts/make_corpus.py makes them.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import treecomp
from tests.support import reference
from tests.support.targets import with_targets
from treecomp.errors import UnsupportedModelError
from treecomp.importers import import_forest, read_source

CORPUS = Path(__file__).parents[1] / "corpus"
NAMES = sorted(path.parent.name for path in CORPUS.glob("*/case.json"))
REFUSED = [name for name in NAMES if "gblinear" in name or name == "xgb-1.3.3-legacy-logitraw"]
ACCEPTED = [name for name in NAMES if name not in REFUSED]
LEGACY = [name for name in ACCEPTED if "legacy" in name]
WITH_ARRAYS = [name for name in ACCEPTED if (CORPUS / name / "input.npy").exists()]
SINGLE_FRAME_ROWS = 50  # pandas is slow to slice.
LINK_ULPS = 4  # The answers were made with another machine's C library.


def load(name):
    """Return the model's path, the rows, and each accepted pair of raw scores and predictions."""
    folder = CORPUS / name
    case = json.loads((folder / "case.json").read_text())
    rows = (np.load if case["input"].endswith(".npy") else pd.read_parquet)(folder / case["input"])
    answers = [[np.load(folder / f"expected{part}.npy") for part in ("_raw", "")]]
    return folder / case["model"], rows, answers


def agree(got, wanted, ulps=0, *, by_row=False):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    size = np.abs(wanted).max(axis=1, keepdims=True) if by_row else np.abs(wanted)
    with np.errstate(invalid="ignore"):
        near = np.abs(got - wanted) <= ulps * np.spacing(size)
    return (near | (got == wanted) | (np.isnan(got) & np.isnan(wanted))).all()


def test_the_corpus_is_present():
    assert {name[:3] for name in ACCEPTED} == {"lgb", "xgb"}


@pytest.mark.parametrize("name", WITH_ARRAYS)
def test_forest(name):
    path, rows, answers = load(name)
    rows = rows if rows.dtype.kind == "f" else rows.astype(np.float32)  # As both trainers read integers.
    scores = reference.raw_scores(import_forest(read_source(path)), rows)
    assert any(agree(scores, raw) for raw, _ in answers)


@pytest.mark.parametrize(("name", "target"), with_targets(ACCEPTED))
def test_compiled(name, target):
    if os.name == "nt" and name == "lgb-3.2.1-xentlambda":
        pytest.skip("log(1 + exp(x)) magnifies the last bit of exp, in which Windows differs from the corpus")
    path, rows, answers = load(name)
    model = treecomp.compile(path, target=target)
    scores, predictions = model.predict(rows, raw_score=True), model.predict(rows)
    cancels = "expectile" in name  # Its outputs are running sums.
    assert any(
        agree(scores, raw) and agree(predictions, final, LINK_ULPS, by_row=cancels) for raw, final in answers
    )
    count = len(rows) if isinstance(rows, np.ndarray) else SINGLE_FRAME_ROWS
    singles = [model.predict(rows[row : row + 1], raw_score=True) for row in range(count)]
    assert agree(np.concatenate(singles), scores[:count])


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(UnsupportedModelError):
        treecomp.compile(load(name)[0])
