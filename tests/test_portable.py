"""Artifacts and pickles."""

import copy
import io
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import joblib
import lightgbm
import pytest

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.kinds import lightgbm_text, stump
from tests.support.processes import run_python
from treecomp import Target, portable
from treecomp.portable import members_of
from treecomp.process.bounded_cache import BoundedCache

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
    assert "treecomp.runtime.linking" in loaded and "treecomp.compiler.kernels" not in loaded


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
    assert members_of(treecomp.load(path)).targets == (Target.host(),)
    check(treecomp.load(path, jit=False))


def test_what_is_no_artifact_is_refused(path):
    with pytest.raises(FileNotFoundError, match=r"model\.tcm"):
        treecomp.load(path)
    path.write_text(TEXT)
    with pytest.raises(treecomp.ArtifactError, match=r"treecomp\.compile"):
        treecomp.load(path)
    data = bytearray(members_of(treecomp.compile(TEXT)).pack().data)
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


def through_skops(compiled):
    skops_io = pytest.importorskip("skops.io")  # The emulated systems go without it.
    data = skops_io.dumps(compiled)
    (name,) = skops_io.get_untrusted_types(data=data)
    assert name in ("treecomp.model.Model", "treecomp.ensemble.Ensemble")
    return skops_io.loads(data, trusted=[name])


WAYS = {
    "protocol 2": lambda model: pickle.loads(pickle.dumps(model, 2)),
    "protocol 5": lambda model: pickle.loads(pickle.dumps(model, 5)),
    "out of band": through_reused_buffer,
    "cloudpickle": lambda model: cloudpickle.loads(cloudpickle.dumps(model)),
    "joblib": through_joblib,
    "skops": through_skops,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("target", ["native", FOREIGN])
def test_a_model_survives_pickling(way, target, monkeypatch):
    monkeypatch.setattr(portable, "_recent_arrivals", BoundedCache(1 << 30))
    model = treecomp.compile(TEXT, target=target)
    check(model)
    arrived = WAYS[way](model)
    check(arrived)
    assert (arrived.origin == "artifact") == (target == "native")


def test_an_ensemble_survives_skops():
    arrived = through_skops(treecomp.compile_many({"north": TEXT, 5: TEXT}))
    assert arrived.names == ("north", 5)
    assert_same_bits(arrived.predict(ROWS, raw_score=True)[:, 1], WANT)


def pickled_stumps(count):
    models = treecomp.compile_many([lightgbm_text([stump(index)]) for index in range(count)], n_jobs=1)
    return [pickle.dumps(models[name]) for name in models]


def test_a_model_that_arrives_again_is_not_linked_again(monkeypatch):
    monkeypatch.setattr(portable, "_recent_arrivals", BoundedCache(1 << 30))
    pickles = pickled_stumps(300)
    kept = list(map(pickle.loads, pickles))
    assert all(pickle.loads(data) is model for data, model in zip(pickles, kept, strict=True))


def test_a_cycle_of_too_many_models_still_finds_most(monkeypatch):
    pickles = pickled_stumps(22)
    size = portable._linked_size(portable.members_of(pickle.loads(pickles[0])))
    assert size > len(pickles[0])
    arrivals = BoundedCache(20 * size)
    monkeypatch.setattr(portable, "_recent_arrivals", arrivals)
    first, second = (list(map(pickle.loads, pickles)) for _ in range(2))
    assert 11 < sum(map(operator.is_, first, second)) <= 20
    assert len(arrivals) <= 20


def test_a_model_over_the_limit_is_kept_alone(monkeypatch):
    monkeypatch.setattr(portable, "_recent_arrivals", BoundedCache(1))
    first, other = pickled_stumps(2)
    kept = pickle.loads(first)
    assert pickle.loads(first) is kept
    pickle.loads(other)
    assert pickle.loads(first) is not kept


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_multiprocessing(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for target in ("native", FOREIGN):
            model = treecomp.compile(TEXT, target=target)
            assert_same_bits(pool.submit(model.predict, ROWS, raw_score=True).result(120), WANT)
