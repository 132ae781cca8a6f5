"""oneDAL and lignum on scikit-learn's and CatBoost's models. Each races the trainer in its own process."""

import importlib.metadata
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import estimators
from benchmarks.peers.builds import ONE_THREAD
from benchmarks.peers.environments import environment
from benchmarks.processes import in_fresh_process
from benchmarks.timing import Predict, seconds_per_input

_PACKAGES = {"oneDAL": ("scikit-learn-intelex", "treelite"), "lignum": ("pylignum",)}
_TRAINERS = ("scikit-learn", "catboost", "pandas", "pyarrow", "numpy")  # As ours, so that the pickles open.
PEERS = tuple(_PACKAGES)


def race_peer(peer: str, pickled: Path) -> dict[str, float]:
    """Raise a ProcessError if the peer refuses the model, or exceeds a cap."""
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in _TRAINERS]
    python = environment(f"{peer.lower()}-estimators", (*_PACKAGES[peer], *pinned))
    return dict(in_fresh_process(measure, peer, pickled, python=python, environment=ONE_THREAD, cpu_cap=120))


def measure(peer: str, pickled: str) -> dict[str, float]:
    """Return its speed-ups over the trainer, and its greatest error."""
    estimator, rows = estimators.load(pickled)
    theirs = estimators.trainers_call(estimator)
    predict = _onedal(estimator) if peer == "oneDAL" else _lignum(estimator)
    wanted = theirs(rows)
    figures = {"error": float(np.abs(np.reshape(predict(rows), wanted.shape) - wanted).max())}
    for name, inputs in {"batch": [rows], "row": estimators.single_rows(rows)}.items():
        seconds = seconds_per_input({"trainer": (theirs, inputs), "peer": (predict, inputs)})
        figures[name] = seconds["trainer"] / seconds["peer"]
    return figures


def _onedal(estimator: Any) -> Predict:
    import daal4py
    import treelite

    daal4py.daalinit(1)
    is_sklearn = type(estimator).__module__.startswith("sklearn")
    converted = daal4py.mb.convert_model(
        treelite.sklearn.import_model(estimator) if is_sklearn else estimator
    )
    predict: Predict = converted.predict_proba if converted.is_classifier_ else converted.predict
    return predict


def _lignum(estimator: Any) -> Predict:
    import lignum

    with tempfile.TemporaryDirectory() as folder:
        estimator.save_model(f"{folder}/model.cbm")
        model = lignum.load(f"{folder}/model.cbm")
    return lambda rows: model.predict(rows, n_jobs=1)
