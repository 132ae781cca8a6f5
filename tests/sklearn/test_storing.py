"""Stand-ins survive skops, and those that earlier releases pickled answer as their originals did."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn
import skops.io
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import treecomp.sklearn
from tests.sklearn.originals import CLASSES, FRAME, LABELS, fitted, unfitted
from tests.support.stand_ins import assert_same_results, tags_of

# A stand-in of release 0.2.0 for each of `CLASSES`, with its original's answers for `FRAME`. Never remake it.
FIXTURE = Path(__file__).parents[1] / "fixtures/format-1/convention-5/stand-ins.pickle.xz"


def through_skops(estimator, stand_in):
    """Trust only what the manual lists."""
    trusted = [
        "treecomp.model.Model",
        "treecomp.sklearn.CompiledPipeline",
        f"treecomp.sklearn.{type(stand_in).__name__}",
    ]
    return skops.io.loads(skops.io.dumps(estimator), trusted=trusted)


@pytest.mark.parametrize("name", CLASSES)
def test_skops(name):
    _, stand_in = fitted(name)
    loaded = through_skops(stand_in, stand_in)
    assert vars(loaded).keys() == vars(stand_in).keys()
    assert tags_of(loaded) == tags_of(stand_in)
    assert dir(loaded) == dir(stand_in)
    assert_same_results(loaded.predict(FRAME), stand_in.predict(FRAME))


def test_a_pipeline_with_requests_survives_skops():
    with sklearn.config_context(enable_metadata_routing=True):
        booster = unfitted("XGBRegressor").set_predict_request(base_margin=True)
        original = make_pipeline(StandardScaler(), booster).fit(FRAME, LABELS)
        compiled = treecomp.sklearn.compile(original)
        compiled[-1].set_score_request(sample_weight=True)
        loaded = through_skops(compiled, compiled[-1])
        margins = FRAME.c.to_numpy()
        assert_same_results(
            loaded.predict(FRAME, base_margin=margins), original.predict(FRAME, base_margin=margins)
        )


def test_pickles_of_release_0_2():
    values, stored = pickle.loads(lzma.decompress(FIXTURE.read_bytes()))
    assert len({type(stand_in) for stand_in, _ in stored.values()}) == 11
    for stand_in, answers in stored.values():
        for method, wanted in answers.items():
            with np.errstate(divide="ignore"):
                got = getattr(stand_in, method)(values)
            if "proba" in method or method in ("score_samples", "decision_function"):
                # NumPy's `exp` differs in its last bit between CPUs and releases.
                np.testing.assert_allclose(got, wanted, rtol=0, atol=2 * np.finfo(wanted.dtype).eps)
            else:
                assert_same_results(got, wanted)
        assert not stand_in.get_metadata_routing().consumes("predict", ["base_margin"])
    tree, answers = stored["DecisionTreeRegressor"]
    assert_same_results(tree.predict(values, check_input=True), answers["predict"])
