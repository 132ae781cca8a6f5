"""What earlier releases stored opens and answers as the trainers did. Never remake the fixtures."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from treecomp import Target, portable
from treecomp.artifact import container
from treecomp.compiler import ABI
from treecomp.process.bounded_cache import BoundedCache
from treecomp.runtime.ensemble.linked import ROWS_BEFORE_PLANNING

FIRST = Path(__file__).parents[1] / "fixtures/format-1"
SECOND = FIRST / "convention-2"  # Of 0.1.0, by scripts/make_fixtures.py.
ROWS = pd.read_parquet(SECOND / "rows.parquet").astype({"store": "category"})
ANSWERS = dict(np.load(SECOND / "answers.npz"))
RANGES = {"all": {}, "first": {"num_iteration": 2}, "middle": {"start_iteration": 1, "num_iteration": 2}}
MODELS = ("deep", "categorical", "multiclass", "stopped-early", "float32")
LATER_CONVENTIONS = (5,)  # One for each release from 0.2.0 on. Their folders have every library's models.

# The fixtures have code for x86-64, which `jit=False` insists on.
pytestmark = pytest.mark.skipif(not Target.parse("x86-64@linux").runs_on("native"), reason="needs x86-64")


@pytest.fixture(autouse=True)
def _nothing_has_arrived(monkeypatch):
    monkeypatch.setattr(portable, "_recent_arrivals", BoundedCache(1 << 30))


def check(model, name):
    for span, options in RANGES.items():
        for count in (len(ROWS), 1):
            scores = model.predict(ROWS[:count], raw_score=True, **options)
            assert_same_bits(scores, ANSWERS[f"{name}/{span}"][:count])


def treecomp_command(*arguments):
    command = [sys.executable, "-m", "treecomp", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_artifacts(name, jit):
    check(treecomp.load(SECOND / f"{name}.tcm", jit=jit), name)


@pytest.mark.parametrize("convention", LATER_CONVENTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_artifacts_of_later_releases(name, convention):
    folder = FIRST / f"convention-{convention}"
    model = treecomp.load(folder / f"{name}.tcm", jit=False)
    rows = pd.read_parquet(folder / "rows.parquet").astype({"store": "category"})
    answers = np.load(folder / "answers.npz")
    for span, options in RANGES.items():
        assert_same_bits(model.predict(rows, raw_score=True, **options), answers[f"{name}/{span}"])
    assert (model.origin == "artifact") == (convention == ABI)


@pytest.mark.parametrize("convention", LATER_CONVENTIONS)
def test_a_blend_of_every_library(convention):
    folder = FIRST / f"convention-{convention}"
    blend = treecomp.load(folder / "blend.tcm", jit=False)
    rows = pd.read_parquet(folder / "blend.parquet")
    answers = np.load(folder / "blend.npz")
    for ensemble in (blend, blend.for_target("native")):
        assert_same_bits(ensemble.predict(rows, raw_score=True), answers["raw"])
    for name, stand_in in pickle.loads((folder / "blend-stand-ins.pickle").read_bytes()).items():
        own_rows = rows[list(stand_in.model.feature_names)]
        wanted = answers["final"][:, blend.names.index(name)]
        np.testing.assert_array_max_ulp(stand_in.predict_proba(own_rows)[:, 1], wanted, 4)


@pytest.mark.parametrize("span", RANGES)
def test_an_artifact_with_shap_code(span):
    model = treecomp.load(SECOND / "explaining.tcm", jit=False)
    assert_same_bits(model.predict_leaves(ROWS, **RANGES[span]), ANSWERS[f"leaves/{span}"])
    values = model.explain(ROWS[:20], **RANGES[span])
    np.testing.assert_allclose(values, ANSWERS[f"shap/{span}"], rtol=0, atol=1e-9)


def test_a_background():
    """It has the first 20 rows as dicts, with the weights 0 to 19."""
    background = pickle.loads((FIRST / "background.pickle").read_bytes())
    model = treecomp.load(SECOND / "categorical.tcm")
    wanted = model.explain(ROWS, background=model.background(ROWS[:20], weights=range(20)))
    assert_same_bits(model.explain(ROWS, background=background), wanted)


def test_ensembles_and_their_members(tmp_path):
    pickled = pickle.loads((SECOND / "ensemble.pickle").read_bytes())
    for ensemble in (treecomp.load(SECOND / "ensemble.tcm", jit=False), pickled):
        wanted = np.column_stack([ANSWERS[f"{name}/all"] for name in ensemble.names])
        assert_same_bits(ensemble.predict(ROWS, raw_score=True), wanted)
        ensemble.member("float32").save(tmp_path / "member.tcm")
        check(treecomp.load(tmp_path / "member.tcm", jit=False), "float32")


def test_pickles():
    model = pickle.loads((SECOND / "categorical.pickle").read_bytes())
    check(model, "categorical")
    check(pickle.loads(pickle.dumps(model)), "categorical")
    stand_in = pickle.loads((SECOND / "stand-in.pickle").read_bytes())
    assert stand_in.predict(ROWS).tolist() == ANSWERS["stand-in/classes"].tolist()
    assert_same_bits(stand_in.predict(ROWS, raw_score=True), ANSWERS["stand-in/raw"])


@pytest.mark.parametrize(
    "name", ["model.tcm", "model.abi2.tcm", "ensemble.tcm", "model.pickle", "ensemble.pickle"]
)
def test_the_first_fixtures(name):
    stored = treecomp.load(FIRST / name) if ".tcm" in name else pickle.loads((FIRST / name).read_bytes())
    answers = np.load(FIRST / "answers.npz")
    for model in (stored, stored.for_target("native")):
        assert_same_bits(model.predict(answers["rows"], raw_score=True), answers[name.partition(".")[0]])
    single = stored if isinstance(stored, treecomp.Model) else stored.member("lightgbm")
    for count in (1, len(answers["rows"])):
        early = single.predict(answers["rows"][:count], raw_score=True, num_iteration=2)
        assert_same_bits(early, answers["two_iterations"][:count])
    assert_same_bits(single.predict_leaves(answers["rows"]), answers["leaves"])
    np.testing.assert_allclose(single.explain(answers["rows"]), answers["contributions"], rtol=0, atol=1e-9)


def test_old_code_is_compiled_again_for_its_own_target_when_first_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("TREECOMP_MAX_TARGET", "nehalem")
    first, second = (treecomp.load(SECOND / "deep.tcm", jit=False, cache=tmp_path) for _ in range(2))
    assert not list(tmp_path.iterdir())
    assert [first.origin, second.origin] == ["compiled", "cache"]
    assert first.target == Target.parse("x86-64")


def test_without_jit_only_what_was_built_is_compiled_again(tmp_path):
    with pytest.raises(treecomp.IncompatibleTargetError, match="--explain"):
        treecomp.load(SECOND / "multiclass.tcm", jit=False).explain(ROWS)
    packed = container.read(SECOND / "float32.tcm")
    (model,) = packed.header["models"]
    model["builds"] = [build for build in model["builds"] if build["target"]["architecture"] == "aarch64"]
    container.write(tmp_path / "arm.tcm", container.pack(packed.header, packed.blobs))
    with pytest.raises(treecomp.IncompatibleTargetError, match="needs an aarch64 CPU"):
        treecomp.load(tmp_path / "arm.tcm", jit=False)


@pytest.mark.slow
def test_the_commands_say_how_to_save_the_wait_and_it_does(tmp_path):
    old, new = SECOND / "explaining.tcm", tmp_path / "new.tcm"
    treecomp_command("build", old, "-o", new)
    for command in ("inspect", "doctor"):
        assert f"treecomp build {old} -o new.tcm" in treecomp_command(command, old)
    report = json.loads(treecomp_command("inspect", new, "--json"))
    assert not report["outdated"]
    assert {target["name"]: len(target["shapes"]) for target in report["targets"]} == {
        "aarch64": 3,
        "x86-64": 3,
    }
    renewed = treecomp.load(new, jit=False)
    check(renewed, "multiclass")
    assert renewed.origin == "artifact"


UNREADABLE = {
    "a later convention": lambda build: build.update(abi=ABI + 1),
    "no convention": lambda build: build.pop("abi"),
    "a new architecture": lambda build: build["target"].update(architecture="riscv64"),
    "a new object format": lambda build: build["target"].update(object_format="wasm"),
    "a new task": lambda build: build["plan"]["shape"].update(task="interactions"),
    "a new link": lambda build: build["plan"]["shape"].update(link="probit"),
    "a plan of another form": lambda build: build.update(abi=0, plan="text"),
}


@pytest.mark.parametrize("fault", UNREADABLE)
def test_a_build_that_cannot_be_read_is_skipped(fault, tmp_path):
    made, path = RandomModel(Recipe(seed=4)), tmp_path / "model.tcm"
    model, rows = treecomp.compile(made.lightgbm_text(), target=["aarch64@linux", "x86-64"]), made.rows(50)
    model.save(path)
    packed = container.read(path)
    origins = []
    for build in packed.header["models"][0]["builds"]:
        UNREADABLE[fault](build)
        container.write(path, container.pack(packed.header, packed.blobs))
        loaded = treecomp.load(path)
        assert_same_bits(loaded.predict(rows), model.predict(rows))
        origins.append(loaded.origin)
    assert origins[0] == "artifact" != origins[1]
    with pytest.raises(treecomp.IncompatibleTargetError, match="no code"):
        treecomp.load(path, jit=False)


@pytest.mark.parametrize("convention", LATER_CONVENTIONS)
@pytest.mark.parametrize("file_name", ["ensemble.tcm", "ensemble.pickle"])
def test_an_ensemble_of_a_later_release(file_name, convention):
    folder = FIRST / f"convention-{convention}"
    if file_name.endswith(".tcm"):
        ensemble = treecomp.load(folder / file_name, jit=False)
    else:
        ensemble = pickle.loads((folder / file_name).read_bytes())
    rows = pd.read_parquet(folder / "rows.parquet").astype({"store": "category"})
    answers = np.load(folder / "answers.npz")
    wanted = np.column_stack([answers[f"{name}/all"] for name in ensemble.names])
    assert_same_bits(ensemble.predict(rows, raw_score=True), wanted)
    repeats = ROWS_BEFORE_PLANNING // len(rows) + 1  # Enough for the kernels that share ranks.
    scores = ensemble.predict(pd.concat([rows] * repeats), raw_score=True)
    assert_same_bits(scores, np.tile(wanted, (repeats, 1)))
    members = np.arange(len(rows)) % len(ensemble)
    routed = ensemble.predict_routed(rows, np.array(ensemble.names)[members], raw_score=True)
    assert_same_bits(routed, wanted[np.arange(len(rows)), members])
