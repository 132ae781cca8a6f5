import ctypes
import os
import shutil
import subprocess
import sys

import lightgbm
import numpy as np
import pytest

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.requirements import posix_only, require_program
from treecomp import Target, cli
from treecomp.portable import members_of

MADE = {name: RandomModel(Recipe(seed=seed, leaves=8)) for seed, name in enumerate("abc")}
ROWS = MADE["a"].rows(300)
HOST = Target.host()


def wanted(name):
    return lightgbm.Booster(model_str=MADE[name].lightgbm_text()).predict(ROWS, raw_score=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for name, made in MADE.items():
        (tmp_path / "models" / f"{name}.txt").write_text(made.lightgbm_text())
    return tmp_path


@pytest.fixture
def build(monkeypatch, capsys):
    """Run the command, and return what it printed, or its error."""

    def run(arguments, *, fails=False):
        monkeypatch.setattr(sys, "argv", ["treecomp", "build", *arguments.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert bool(ended.value.code) == fails, ended.value.code
        return ended.value.code if fails else capsys.readouterr().out

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_without_an_output_it_fills_the_cache(build, folder, monkeypatch):
    monkeypatch.setenv("TREECOMP_CACHE_DIR", str(folder / "cache"))
    assert build("models/a.txt") == f"a: compiled for {HOST}.\n"
    assert build("models/a.txt") == f"a: found in the cache for {HOST}.\n"
    assert build("models") == f"3 models: partly compiled, partly reused, for {HOST}.\n"
    assert treecomp.compile("models/c.txt").origin == "cache"


def test_models_for_the_cache_need_not_make_an_ensemble(build, folder):
    (folder / "models/wide.json").write_bytes(RandomModel(Recipe(seed=0, leaves=8, outputs=3)).xgboost_json())
    assert build("models").startswith("4 models")
    assert "gives 3 values a row" in build("models -o all.tcm", fails=True)


def test_an_artifact_has_each_target_and_does_not_depend_on_their_order(build, folder):
    said = build("models/a.txt -o one.tcm --march x86-64 --march neoverse-n1 --march native")
    build("models/a.txt -o two.tcm --march native --march graviton2 --march x86-64")
    targets = {Target.parse(name) for name in ("x86-64", "neoverse-n1", "native")}
    assert set(members_of(treecomp.load("one.tcm")).targets) == targets
    assert all(target.name in said for target in targets)
    assert (folder / "one.tcm").read_bytes() == (folder / "two.tcm").read_bytes()
    assert_same_bits(treecomp.load("one.tcm", jit=False).predict(ROWS, raw_score=True), wanted("a"))


@pytest.mark.parametrize(("given", "names"), [("models", "abc"), ("models/c.txt models/a.txt", "ca")])
def test_several_models_make_an_ensemble(build, given, names):
    for _ in range(2):  # The second time, the folder holds the artifact too.
        assert f"an ensemble of {len(names)}" in build(f"{given} -o models/all.tcm")
    ensemble = treecomp.load("models/all.tcm", jit=False)
    assert ensemble.names == tuple(names)
    assert_same_bits(ensemble.predict(ROWS, raw_score=True), np.column_stack([*map(wanted, names)]))


@pytest.mark.parametrize("given", ["models/a.txt", "models"])
def test_an_artifact_is_retargeted(build, folder, given):
    build(f"{given} -o far.tcm --march apple-m1 --march x86-64")
    build(f"{given} -o direct.tcm")
    shutil.rmtree("models")
    build("far.tcm -o near.tcm --march native")
    build("far.tcm -o same.tcm")
    assert (folder / "near.tcm").read_bytes() == (folder / "direct.tcm").read_bytes()
    assert (folder / "same.tcm").read_bytes() == (folder / "far.tcm").read_bytes()


def check_members(path, models_by_name):
    ensemble = treecomp.load(path, jit=False)
    assert ensemble.names == tuple(models_by_name)
    scores = np.column_stack([wanted(model) for model in models_by_name.values()])
    assert_same_bits(ensemble.predict(ROWS, raw_score=True), scores)


def test_members_are_replaced_added_and_dropped_in_place(build, folder):
    build("models -o all.tcm")
    (folder / "new").mkdir()
    shutil.copy("models/c.txt", "new/a.txt")
    build("models/b.txt -o d.tcm")
    shutil.rmtree("models")
    said = build("all.tcm d.tcm new --drop b -o all.tcm").splitlines()
    assert said[:3] == ["Replaced 1: a.", "Added 1: d.", "Dropped 1: b."]
    check_members("all.tcm", {"a": "c", "c": "c", "d": "b"})
    build("all.tcm --drop a --drop d -o one.tcm")
    check_members("one.tcm", {"c": "c"})


def test_files_and_artifacts_find_numbered_members(build):
    treecomp.compile_many(["models/a.txt", "models/b.txt", "models/c.txt"]).save("all.tcm")
    treecomp.compile_many({"1": "models/a.txt", "x": "models/b.txt"}).save("more.tcm")
    shutil.copy("models/c.txt", "0.txt")
    shutil.copy("models/b.txt", "12.txt")
    said = build("all.tcm 0.txt 12.txt more.tcm --drop 2 -o next.tcm")
    assert said.startswith("Replaced 2: 0, 1.\nAdded 2: 12, x.\nDropped 1: 2.\n")
    check_members("next.tcm", {0: "c", 1: "a", 12: "b", "x": "b"})


def test_files_with_equal_stems(build):
    build("models -o stems.tcm")
    shutil.copy("models/b.txt", "models/a.model")
    assert "would both replace the member 'a'" in build("stems.tcm models -o next.tcm", fails=True)
    build("models -o all.tcm")
    shutil.copy("models/c.txt", "b.txt")
    build("all.tcm b.txt -o next.tcm")
    check_members("next.tcm", {"a.model": "b", "a.txt": "a", "b.txt": "c", "c.txt": "c"})


def test_an_update_keeps_the_targets_and_tasks_though_it_replaces_every_member(build, folder):
    build("models -o all.tcm --march x86-64 --explain")
    assert build("all.tcm models -o next.tcm").startswith("Replaced 3")
    assert (folder / "next.tcm").read_bytes() == (folder / "all.tcm").read_bytes()


def test_a_replacement_does_not_lose_the_marker_for_missing_values(build, folder):
    (folder / "x.json").write_bytes(MADE["a"].xgboost_json())
    treecomp.compile_many({"x": "x.json"}, missing=-999).save("all.tcm")
    assert "missing=-999" in build("all.tcm x.json -o next.tcm", fails=True)
    build("all.tcm x.json -o next.tcm --missing -999")
    assert (folder / "next.tcm").read_bytes() == (folder / "all.tcm").read_bytes()


def test_explain_adds_the_code_for_shap_values_and_leaves(build):
    build("models/a.txt -o plain.tcm")
    build("models/a.txt -o full.tcm --explain")
    with pytest.raises(treecomp.IncompatibleTargetError, match="--explain"):
        treecomp.load("plain.tcm", jit=False).explain(ROWS)
    full, compiled = treecomp.load("full.tcm", jit=False), treecomp.compile("models/a.txt")
    assert_same_bits(full.explain(ROWS), compiled.explain(ROWS))
    assert_same_bits(full.predict_leaves(ROWS), compiled.predict_leaves(ROWS))


@pytest.mark.parametrize("output", ["", "-o all.tcm", "--emit llvm"])
def test_every_bad_file_is_named_and_nothing_is_written(build, folder, output):
    for name in ("x", "y"):
        (folder / f"models/{name}.txt").write_text("no model")
    before, message = contents(folder), build(f"models {output}", fails=True)
    assert all(part in message for part in ("2 of 5", "x.txt", "y.txt"))
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("models/a.txt -o models/a.txt", "would replace models/a.txt"),
        ("models -o link.tcm", "would replace models/a.txt"),
        ("old.tcm -o old.tcm --march x86-64", "would replace old.tcm"),
        ("models/a.txt --emit llvm -o link.tcm", "would replace models/a.txt"),
        ("-o models/a.txt models/b.txt models/c.txt", "is not an artifact"),
        ("--emit llvm -o models/a.txt models/b.txt", "End it with .ll"),
        ("models/a.txt --emit object -o new.tcm", "End it with .o"),
        ("models/a.txt --emit asm -o a.o", "End it with .s"),
        ("models/a.txt -o a.o", "--emit object"),
        ("models/a.txt -o models", "must name the artifact's file"),
        ("models/a.txt -o absent/a.tcm", "folder does not exist"),
        ("models --emit asm -o all.s", "must name a folder"),
        ("old.tcm models -o old.tcm", "would replace old.tcm"),
        ("old.tcm models -o new.tcm --drop z", "--drop z: no member has that name. They are old, a, b, c."),
        ("old.tcm -o new.tcm --drop old", "leaves no members"),
        ("models --drop a", "Give -o"),
        ("models/a.txt --emit asm --explain", "only predict"),
        ("models/a.txt --march haswel -o old.tcm", "Did you mean 'haswell'"),
        ("absent.txt -o old.tcm", "absent.txt"),
    ],
)
def test_mistakes_are_refused_and_lose_nothing(build, folder, arguments, fault):
    treecomp.compile("models/a.txt").save("old.tcm")
    link = folder / "link.tcm"
    (link.hardlink_to if os.name == "nt" else link.symlink_to)("models/a.txt")
    before = contents(folder)
    assert fault in build(arguments, fails=True).replace(os.sep, "/")
    assert contents(folder) == before


@posix_only
@pytest.mark.parametrize(("emit", "file"), [("object", "a.o"), ("asm", "a.s")])
def test_an_emitted_module_is_complete(build, folder, emit, file):
    assert "a_predict" in build(f"models/a.txt --emit {emit}")
    subprocess.run([require_program("cc"), "-shared", "-o", "a.so", file, "-lm"], check=True)
    out, predict = np.empty(len(ROWS)), ctypes.CDLL(str(folder / "a.so")).a_predict
    predict.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p]
    assert predict(ROWS.ctypes.data, len(ROWS), 1, out.ctypes.data) == 0
    assert_same_bits(out, wanted("a"))


def test_each_model_and_target_is_a_module_that_shows_only_its_entries(build, folder):
    from llvmlite import binding

    build("models/a.txt models/b.txt --emit llvm --march x86-64-v4@linux --march apple-m1@linux -o ir/new")
    files = sorted((folder / "ir/new").iterdir())
    assert [file.name[:9] for file in files] == ["a_aarch64", "a_x86_64_", "b_aarch64", "b_x86_64_"]
    for file in files:
        module = binding.parse_assembly(file.read_text())
        defined = [
            value for value in (*module.functions, *module.global_variables) if not value.is_declaration
        ]
        visible = {value.name for value in defined if value.linkage != binding.Linkage.internal}
        assert visible == {f"{file.stem}_{entry}" for entry in ("supported", "predict", "predict_float")}


def test_standard_output_gets_the_module_alone(build, folder):
    build("models/a.txt --emit asm -o named.s")
    command = [sys.executable, "-m", "treecomp", "build", "models/a.txt", "--emit", "asm", "-o", "-"]
    assert (
        subprocess.run(command, capture_output=True, check=True).stdout == (folder / "named.s").read_bytes()
    )
