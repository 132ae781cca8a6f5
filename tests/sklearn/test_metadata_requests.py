"""A stand-in asks for the metadata that its original asked for."""

import pickle

import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

import treecomp.sklearn
from tests.sklearn.originals import CLASSES, FRAME, LABELS, fitted, unfitted
from tests.support.sklearn_models import RELEASE
from tests.support.stand_ins import assert_same_results

EXTRA = FRAME.c.abs().to_numpy()


@pytest.fixture(autouse=True)
def _routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("name", [name for name in CLASSES if name != "IsolationForest"])  # It is a router.
def test_the_default_requests(name):
    original, stand_in = fitted(name)
    ours, theirs = get_routing_for_object(stand_in), get_routing_for_object(original)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function", "score"):
        assert getattr(ours, method).requests == getattr(theirs, method).requests
    setters = {each for each in dir(original) if each.startswith("set_") and each.endswith("_request")}
    assert setters <= set(dir(stand_in))


@pytest.mark.parametrize("asks_the_stand_in", [False, True])
@pytest.mark.parametrize(
    ("name", "method", "request_", "metadata"),
    [
        ("XGBRegressor", "predict", {"base_margin": True}, {"base_margin": EXTRA}),
        ("XGBClassifier", "predict_proba", {"iteration_range": "span"}, {"span": (1, 3)}),
        ("LGBMClassifier", "predict_proba", {"num_iteration": True}, {"num_iteration": 2}),
        ("RandomForestRegressor", "score", {"sample_weight": True}, {"y": LABELS, "sample_weight": EXTRA}),
    ],
)
def test_a_pipeline_routes_what_was_requested(name, method, request_, metadata, asks_the_stand_in):
    original = make_pipeline(unfitted(name)).fit(FRAME, LABELS)
    compiled_before = treecomp.sklearn.compile(original)
    for estimator in (original[-1], compiled_before[-1]):
        assert getattr(estimator, f"set_{method}_request")(**request_) is estimator
    compiled = compiled_before if asks_the_stand_in else treecomp.sklearn.compile(original)
    stored = pickle.dumps(compiled)
    assert b"MetadataRequest" not in stored
    wanted = getattr(original, method)(FRAME, **metadata)
    assert_same_results(getattr(pickle.loads(stored), method)(FRAME, **metadata), wanted)


def test_what_was_not_requested_is_refused():
    compiled = treecomp.sklearn.compile(make_pipeline(fitted("XGBRegressor")[0]))
    with pytest.raises(ValueError, match="not explicitly set as requested"):
        compiled.predict(FRAME, base_margin=EXTRA)


@pytest.mark.skipif(RELEASE < (1, 10), reason="automatic requests are new in 1.10")
def test_automatic_requests():
    original = make_pipeline(fitted("RandomForestRegressor")[0])
    compiled = treecomp.sklearn.compile(original)
    with sklearn.config_context(enable_metadata_auto_requests=True):
        wanted = original.score(FRAME, LABELS, sample_weight=EXTRA)
        assert compiled.score(FRAME, LABELS, sample_weight=EXTRA) == wanted
