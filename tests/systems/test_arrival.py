"""One artifact and one pickle, made here for three systems, score on another with nothing compiled."""

import json
import os
import pickle
import subprocess

import numpy as np

import treecomp
from tests.importers import test_corpus as corpus
from tests.support import catboost_models
from tests.support.forests import assert_same_bits

TARGETS = ["haswell@linux", "haswell@windows", "aarch64@linux"]
SCRIPT = """
import json, pickle, sys
from pathlib import Path
import numpy, treecomp

report = {}
for path in sorted(Path().glob("*.model")):
    rows = json.loads(path.with_suffix(".rows").read_text())
    artifact = treecomp.load(path.with_suffix(".tcm"), jit=False)
    for form, model in {"artifact": artifact, "pickle": pickle.loads(path.read_bytes())}.items():
        singles = numpy.concatenate([model.predict([row], raw_score=True) for row in rows])
        numpy.save(f"{path.stem}-{form}.npy", [model.predict(rows, raw_score=True), singles])
        report[f"{path.stem}-{form}"] = [model.origin, model.target.triple]
report["loaded the compiler"] = "treecomp.compiler.kernels" in sys.modules
Path("report.json").write_text(json.dumps(report))
"""


def models():
    """Yield each one's name, its rows as lists or dicts, and the trainer's raw scores."""
    for name in ("lgb-4.7.0-multiclass-categorical", "xgb-3.2.0-logistic"):
        path, rows, [(raw, _)] = corpus.load(name)
        yield name[:3], treecomp.compile(path, target=TARGETS), rows.tolist(), raw
    both = treecomp.compile_many([path, path], target=TARGETS)
    yield "ensemble", both, rows.tolist(), np.column_stack([raw, raw])
    path, rows, raw, _ = catboost_models.stored("1.2.10-every-ctr")
    yield "catboost", treecomp.compile(path, target=TARGETS), rows.to_dict("records"), raw


def test_artifacts_and_pickles_arrive(other_python, tmp_path):
    wanted = {}
    for name, model, rows, raw in models():
        model.save(tmp_path / f"{name}.tcm")
        (tmp_path / f"{name}.model").write_bytes(pickle.dumps(model))
        (tmp_path / f"{name}.rows").write_text(json.dumps(rows))
        wanted |= {f"{name}-{form}": raw for form in ("artifact", "pickle")}
    (tmp_path / "arrive.py").write_text(SCRIPT)
    environment = os.environ | {"TREECOMP_CACHE_DIR": "cache"}
    subprocess.run([other_python, "arrive.py"], cwd=tmp_path, env=environment, check=True, timeout=600)

    report = json.loads((tmp_path / "report.json").read_text())
    assert not report.pop("loaded the compiler") and not (tmp_path / "cache").exists()
    assert report.keys() == wanted.keys()
    for name, (origin, triple) in report.items():
        assert origin == "artifact" and triple != treecomp.Target.host().triple
        for scores in np.load(tmp_path / f"{name}.npy"):
            assert_same_bits(scores.astype(wanted[name].dtype), wanted[name])
