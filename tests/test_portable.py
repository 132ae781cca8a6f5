"""Artifacts and pickles."""

import copy
import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cloudpickle
import joblib
import lightgbm
import numpy as np
import pytest

import treecomp
from tests.forests import RandomModel, Recipe, assert_same_bits
from tests.processes import run_python
from treecomp import Target, pipeline, portable
from treecomp.plan.layout import ABI
from treecomp.store import container

MADE = RandomModel(Recipe(seed=4, trees=12, categories=9))
TEXT, ROWS = MADE.lightgbm_text(), MADE.rows(600)
WANT = lightgbm.Booster(model_str=TEXT).predict(ROWS, raw_score=True)
FOREIGN = "neoverse-n1" if Target.parse("x86-64").runs_on("native") else "haswell"
on_x86 = pytest.mark.skipif(
    not Target.parse("haswell").runs_on("native"), reason="needs an x86 CPU with AVX2"
)


def check(model):
    assert_same_bits(model.predict(ROWS, raw_score=True), WANT)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tcm"


@on_x86
@pytest.mark.parametrize(("host", "chosen"), [("haswell", "haswell"), ("nehalem", "x86-64")])
def test_the_best_code_that_runs_is_chosen(path, monkeypatch, host, chosen):
    treecomp.compile(TEXT, target=["x86-64-v4", "x86-64", "haswell", FOREIGN]).save(path)
    monkeypatch.setenv("TREECOMP_MAX_TARGET", host)
    model = treecomp.load(path, jit=False)
    assert (model.target, model.origin) == (Target.parse(chosen), "artifact")
    check(model)


def test_without_such_code_the_host_compiles_through_its_cache(path, tmp_path):
    treecomp.compile(TEXT, target=FOREIGN).save(path)
    for origin in ("compiled", "cache"):
        model = treecomp.load(path, cache=tmp_path / "cache")
        check(model)
        assert (model.target, model.origin) == (Target.host(), origin)


@on_x86
def test_jit_false_names_what_is_missing_and_survives_pickling(path, monkeypatch):
    treecomp.compile(TEXT, target="haswell").save(path)
    pickled = pickle.dumps(treecomp.load(path, jit=False))
    monkeypatch.setenv("TREECOMP_MAX_TARGET", "nehalem")
    with pytest.raises(treecomp.IncompatibleTargetError, match=r"model\.tcm.*avx2.*jit=True.*--march"):
        treecomp.load(path, jit=False)
    with pytest.raises(treecomp.IncompatibleTargetError, match="avx2"):
        pickle.loads(pickled).predict(ROWS)


def test_an_artifact_predicts_without_the_compiler(path):
    treecomp.compile(TEXT).save(path)
    loaded = run_python(
        "import sys, numpy, treecomp\n"
        f"model = treecomp.load({str(path)!r})\n"
        "for rows in (1, 1, 700):\n"
        "    for dtype in ('f4', 'f8'):\n"
        "        model.predict(numpy.zeros((rows, 4), dtype))\n"
        "        model.predict(numpy.zeros((rows, 4), dtype), num_iteration=3)\n"
        "print(*sys.modules)"
    ).split()
    assert "treecomp.runtime.linker" in loaded and "treecomp.codegen.kernels" not in loaded


def test_equal_inputs_give_equal_artifacts(path, tmp_path):
    (source := tmp_path / "model.txt").write_text(TEXT)
    other = tmp_path / "other.tcm"
    run_python(
        f"import treecomp\ntreecomp.compile({str(source)!r}, target=['x86-64-v4', {FOREIGN!r}], cache=False)"
        f".save({str(other)!r})"
    )
    model = treecomp.compile(TEXT, target=[FOREIGN, "x86-64-v4"])
    check(model)  # Code compiled just to run here is not saved.
    model.save(path)
    assert path.read_bytes() == other.read_bytes()


def test_for_target_replaces_the_code(path):
    treecomp.compile(TEXT, target=FOREIGN).for_target("native").save(path)
    assert pipeline.artifact_targets(path) == (Target.host(),)
    check(treecomp.load(path, jit=False))


def test_code_of_another_calling_convention_is_rebuilt(path):
    treecomp.compile(TEXT).save(path)
    packed = container.read(path)
    packed.header["models"][0]["builds"][0] |= {"abi": 0, "plan": "of another form"}
    container.write(path, container.pack(packed.header, packed.blobs))
    model = treecomp.load(path)
    check(model)
    assert model.origin != "artifact"
    with pytest.raises(treecomp.IncompatibleTargetError, match="no code"):
        treecomp.load(path, jit=False)


def test_code_of_a_later_calling_convention_is_rebuilt(path):
    treecomp.compile(TEXT).save(path)
    packed = container.read(path)
    packed.header["models"][0]["builds"][0]["abi"] = ABI + 1
    container.write(path, container.pack(packed.header, packed.blobs))
    assert treecomp.load(path).origin != "artifact"


@on_x86
def test_code_of_the_first_calling_convention_serves_without_compiling(path):
    folder = Path(__file__).with_name("fixtures") / "format-1"
    answers = np.load(folder / "answers.npz")
    treecomp.load(folder / "model.tcm").save(path)
    model = pickle.loads(pickle.dumps(treecomp.load(path, jit=False)))
    assert model._engine.build().abi == 1
    row = answers["rows"][:1]
    assert_same_bits(model.predict(row, raw_score=True), answers["model"][:1])
    assert_same_bits(model.predict(row, raw_score=True, num_iteration=2), answers["two_iterations"][:1])


def test_what_is_no_artifact_is_refused(path):
    with pytest.raises(FileNotFoundError, match=r"model\.tcm"):
        treecomp.load(path)
    path.write_text(TEXT)
    with pytest.raises(treecomp.ArtifactError, match=r"treecomp\.compile"):
        treecomp.load(path)
    data = bytearray(treecomp.compile(TEXT)._packed.data)
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(treecomp.ArtifactError, match="damaged"):
        treecomp.load(path)


def through_joblib(model):
    joblib.dump(model, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


def through_reused_buffer(model):
    buffers = []
    data = pickle.dumps(model, 5, buffer_callback=buffers.append)
    (buffer,) = map(bytearray, buffers)
    assert len(data) < 200
    arrived = pickle.loads(data, buffers=[buffer])
    buffer[:] = bytes(len(buffer))
    return arrived


WAYS = {
    "protocol 2": lambda model: pickle.loads(pickle.dumps(model, 2)),
    "protocol 5": lambda model: pickle.loads(pickle.dumps(model, 5)),
    "out of band": through_reused_buffer,
    "cloudpickle": lambda model: cloudpickle.loads(cloudpickle.dumps(model)),
    "joblib": through_joblib,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("target", ["native", FOREIGN])
def test_a_model_survives_pickling(way, target, monkeypatch):
    monkeypatch.setattr(portable, "_arrived", {})
    model = treecomp.compile(TEXT, target=target)
    check(model)
    arrived = WAYS[way](model)
    check(arrived)
    assert (arrived.origin == "artifact") == (target == "native")


def test_a_model_that_arrives_again_is_not_linked_again(monkeypatch):
    monkeypatch.setattr(portable, "_MOST_ARRIVED", 2)
    first, *others = (
        pickle.dumps(treecomp.compile(RandomModel(Recipe(n)).lightgbm_text())) for n in range(3)
    )
    kept = pickle.loads(first)
    assert pickle.loads(first) is kept
    for other in others:
        pickle.loads(other)
    assert pickle.loads(first) is not kept


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for target in ("native", FOREIGN):
            model = treecomp.compile(TEXT, target=target)
            assert_same_bits(pool.submit(model.predict, ROWS, raw_score=True).result(120), WANT)


@pytest.mark.parametrize(
    "name", ["model.tcm", "model.abi2.tcm", "ensemble.tcm", "model.pickle", "ensemble.pickle"]
)
def test_what_format_1_stored_still_opens(name):
    """Never rebuild these files: they stand for what users have saved."""
    folder = Path(__file__).with_name("fixtures") / "format-1"
    stored = treecomp.load(folder / name) if ".tcm" in name else pickle.loads((folder / name).read_bytes())
    answers = np.load(folder / "answers.npz")
    for model in (stored, stored.for_target("native")):
        assert_same_bits(model.predict(answers["rows"], raw_score=True), answers[name.partition(".")[0]])
    if any(target.runs_on("native") for target in stored._targets):
        assert stored.origin == "artifact"
    renewed = stored.for_target(stored._targets)
    assert {build.abi for bundle in renewed._bundles for build in bundle.builds} == {ABI}
    single = stored if isinstance(stored, treecomp.Model) else stored.member("lightgbm")
    # New tables on the stored code: this fails if their layout changes and `ABI` does not.
    for count in (1, len(answers["rows"])):
        early = single.predict(answers["rows"][:count], raw_score=True, num_iteration=2)
        assert_same_bits(early, answers["two_iterations"][:count])
    assert_same_bits(single.predict_leaves(answers["rows"]), answers["leaves"])
    np.testing.assert_allclose(single.explain(answers["rows"]), answers["contributions"], rtol=0, atol=1e-9)
