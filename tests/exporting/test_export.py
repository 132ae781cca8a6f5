"""Exported models, built into programs by the system's own compilers."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import treecomp
from tests.importers import test_corpus as corpus
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.libraries import STRICT
from tests.support.requirements import require_program
from treecomp import Target, cli

MADE = RandomModel(Recipe(seed=0, leaves=8))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.txt").write_text(MADE.lightgbm_text())
    return tmp_path


@pytest.fixture
def export(monkeypatch):
    """Run the command, and return its error."""

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["treecomp", "export", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert bool(ended.value.code) == fails, ended.value.code
        return ended.value.code

    return run


def compile_and_run(*arguments, compiler="cc"):
    subprocess.run([require_program(compiler), *STRICT, *arguments, "-lm"], check=True)
    return [float(word) for word in subprocess.run("./a.out", capture_output=True, check=True).stdout.split()]


def predictor(folder, name="model"):
    """The exported entries, as a function of arrays."""
    subprocess.run([require_program("cc"), "-shared", "-o", "lib.so", f"{name}.o", "-lm"], check=True)
    library, header = ctypes.CDLL(str(folder / "lib.so")), (folder / f"{name}.h").read_text()
    macros = dict(
        line.split()[1:3] for line in header.splitlines() if line.count("/*") == line.count("#") == 1
    )

    def predict(rows, raw):
        assert rows.shape[1] == int(macros[f"{name.upper()}_FEATURES"])
        width, rows = int(macros[f"{name.upper()}_{'RAW_' * raw}OUTPUTS"]), np.ascontiguousarray(rows)
        entry = getattr(library, f"{name}_predict{'_float' * (rows.dtype == np.float32)}")
        entry.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64, ctypes.c_void_p]
        out, flag = np.full((len(rows) + 1, width), 7.0), 1 << 32 | raw  # Above an int there may be anything.
        assert entry(rows.ctypes.data, len(rows), flag, out.ctypes.data) == 0
        assert (out[-1] == 7).all()
        return out[:-1, 0] if width == 1 else out[:-1]

    return predict


@pytest.mark.parametrize(("compiler", "language"), [("cc", ["-std=c89"]), ("c++", ["-x", "c++"])])
def test_the_example_builds_and_predicts(export, compiler, language):
    export("model.txt", "-o", "out/c")
    printed = compile_and_run("out/c/model.o", *language, "out/c/model_example.c", compiler=compiler)
    assert printed == lightgbm.Booster(model_file="model.txt").predict(np.zeros((1, 4))).tolist()


@pytest.mark.parametrize(
    "name",
    [
        "lgb-4.7.0-multiclass-categorical",
        "lgb-4.7.0-linear",
        "lgb-4.7.0-single-leaf",
        "lgb-4.6.0-early-stop",
        "xgb-0.90-legacy-binary",
        "xgb-1.0.2-legacy-softprob",
        "xgb-3.1.3-softmax",
        "xgb-3.2.0-logistic",
    ],
)
def test_the_entries_give_pythons_answers(export, folder, name):
    path, stored, _ = corpus.load(name)
    export(path, "-o", ".")
    predict, model = predictor(folder), treecomp.compile(path)
    for dtype in ("f8", "f4"):
        with np.errstate(over="ignore"):
            rows = np.resize(stored, (1100, stored.shape[1])).astype(dtype)
        for count in (0, 1, 1100):
            for raw in (False, True):
                wanted = model.predict(rows[:count], raw_score=raw)
                assert_same_bits(predict(rows[:count], raw), wanted.astype("f8"))


def test_threads_share_a_model(export, folder):
    export("model.txt", "-o", ".")
    predict, batches = predictor(folder), [MADE.rows(5000) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(lambda rows: predict(rows, True), batches)))
    assert_same_bits(
        got, lightgbm.Booster(model_file="model.txt").predict(np.vstack(batches), raw_score=True)
    )


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_wrappers_missing_value_is_honoured(export, folder, dtype):
    random = np.random.default_rng(0)
    rows = random.choice([-2, -1, 0.1, 1, 2], (1100, 3)).astype(dtype)
    labels = np.where(rows[:, 0] == rows.dtype.type(0.1), 2, rows[:, 1] > 0)
    trained = xgboost.XGBClassifier(n_estimators=3, max_depth=2, missing=0.1, n_jobs=1).fit(rows, labels)
    treecomp.compile(trained).save("model.tcm")
    export("model.tcm", "-o", ".")
    wanted = trained.predict(rows, output_margin=True)
    assert (wanted != trained.get_booster().inplace_predict(rows, predict_type="margin")).any()
    assert_same_bits(predictor(folder)(rows, True), wanted.astype("f8"))
    assert "NaN, or 0.1," in (folder / "model.h").read_text()


def test_models_and_targets_link_into_one_program(export, folder):
    if Target.host().architecture != "x86-64":
        pytest.skip("AArch64 has one target")
    (folder / "2nd model.json").write_bytes(MADE.xgboost_json())
    export("model.txt", "-o", ".", "--march", "x86-64", "--march", "x86-64-v4", "--name", "churn")
    export("2nd model.json", "-o", ".")
    names = ("churn_x86_64", "churn_x86_64_v4", "model_2nd_model")
    calls = (
        f'out = 0; s = {name}_predict(row, 1, 1, &out); printf("%d %.17g\\n", s, out);' for name in names
    )
    (folder / "main.c").write_text(
        "".join(f'#include "{name}.h"\n' for name in names * 2)
        + f"#include <stdio.h>\nint main(void) {{ double row[4] = {{0}}, out; int s; {' '.join(calls)} }}\n"
    )
    first, second = (
        treecomp.compile(path).predict(np.zeros((1, 4)), raw_score=True).item()
        for path in ("model.txt", "2nd model.json")
    )
    wide = [0, first] if Target.parse("x86-64-v4").runs_on("native") else [2, 0]
    assert compile_and_run("main.c", *(f"{name}.o" for name in names)) == [0, first, *wide, 0, second]


@pytest.mark.skipif(sys.platform != "linux", reason="needs the GNU linker's --wrap")
def test_whichever_allocation_fails_the_status_says_so_and_nothing_leaks(export, folder):
    export("model.txt", "-o", ".")
    (folder / "main.c").write_text("""
        #include <stdio.h>
        #include "model.h"
        void *__real_malloc(size_t), __real_free(void *);
        static int allowed, held;
        void *__wrap_malloc(size_t size) { return allowed-- > 0 ? (held++, __real_malloc(size)) : NULL; }
        void __wrap_free(void *block) { held--, __real_free(block); }
        int main(void) {
            static double rows[513 * MODEL_FEATURES], out[513];
            for (int limit = 0; limit < 8; limit++) {
                allowed = limit;
                int status = model_predict(rows, 513, 0, out);
                printf("%d %d %d\\n", status, allowed < 0, held);
            }
        }
    """)
    printed = compile_and_run("main.c", "model.o", "-Wl,--wrap=malloc,--wrap=free")
    assert {tuple(printed[start : start + 3]) for start in range(0, 24, 3)} == {(1, 1, 0), (0, 0, 0)}


def test_an_ensemble_is_exported_by_member(export, folder):
    treecomp.compile_many({"a": "model.txt", "b": "model.txt"}).save("all.tcm")
    export("all.tcm", "-o", "out")
    assert {path.stem for path in folder.glob("out/*.[oh]")} == {"all_a", "all_b"}


@pytest.mark.parametrize("ordered", [False, True])
def test_the_header_lists_the_codes_that_callers_must_pass(export, folder, ordered):
    labels = ["z */ z", "a /* ??/", "line\nbreak", "café\\"]
    codes = np.arange(400) % 4
    column = pd.Categorical.from_codes(codes, labels, ordered=ordered)
    frame = pd.DataFrame({"size": np.arange(400.0) % 7, "shop*/": column})
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(frame, codes**2), 3)
    booster.save_model("model.txt")
    export("model.txt", "-o", ".")
    header = (folder / "model.h").read_text(encoding="utf-8")
    assert '2 = "line\\nbreak"\n *       3 = "café\\\\"' in header
    assert ("category column 1 of 1" if ordered else '[1] "shop\\u002a/": a category') in header
    assert len(compile_and_run("-std=c99", "model_example.c", "model.o")) == 1
    assert_same_bits(
        predictor(folder)(np.column_stack([frame["size"], codes]), False), booster.predict(frame)
    )


@pytest.mark.parametrize(
    ("target", "magic"), [("graviton3", b"\x7fELF"), ("haswell@macos", b"\xcf\xfa\xed\xfe")]
)
def test_any_machine_exports_for_any_other(export, folder, target, magic):
    export("model.txt", "-o", ".", "--march", target)
    assert (folder / "model.o").read_bytes().startswith(magic)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("model.txt -o model.txt", "must name a folder"),
        ("model.txt -o out --name 3d", "no name in C"),
        ("model.txt -o out --march zen3", "znver3"),
        ("a-b.h -o . --name a_b", "would replace a-b.h"),
        ("twins -o out", "would both be"),
        ("absent.txt -o out", "absent.txt"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(export, folder, arguments, fault):
    (folder / "twins").mkdir()
    for name in ("twins/a-b.txt", "twins/A_b.txt", "a-b.h", "a_b.h"):
        (folder / name).hardlink_to("model.txt")
    before = sorted(folder.rglob("*"))
    assert fault in export(*arguments.split(), fails=True)
    assert sorted(folder.rglob("*")) == before
