"""Programs without Python that use a library."""

import json
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treecomp
from tests.support.forests import assert_same_bits
from tests.support.labelled import CITIES, make_frame, make_target, train_lightgbm
from tests.support.libraries import STRICT, Library
from tests.support.processes import run_python
from tests.support.recipes import blocks_of
from tests.support.requirements import AARCH64_SYSROOT, require_aarch64_tools, require_program

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs the tools of x86-64 Linux"
)

PAGE = Path(__file__).parents[3] / "docs/library.md"
TARGETS = ["nehalem", "haswell", "x86-64-v4"]
ROWS = 3000
# Prints the target. Then it scores rows.bin in each way from eight threads with small stacks, in a mode that
# rounds upward, and writes scores.bin if they agree.
THREADS = """
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include "model.h"

enum { ROWS = 3000, THREADS = 8 };
static double rows[ROWS * MODEL_FEATURES], scores[THREADS][3][ROWS];
static int members[ROWS];
static pthread_barrier_t start;

static void *work(void *own) {
    double (*out)[ROWS] = own;
    int status = 0;
    fesetround(FE_UPWARD);
    pthread_barrier_wait(&start);
    status |= model_code(1, "Oslo") != 1 || model_code(0, "0.5") != 0.5;
    status |= model_predict_mean(rows, ROWS, NULL, 1, out[0]);
    status |= model_predict_routed(rows, ROWS, members, 1, out[1]);
    for (int row = 0; row < ROWS; row++)
        status |= model_predict_sum(rows + row * MODEL_FEATURES, 1, NULL, 1, out[2] + row);
    return status || fegetround() != FE_UPWARD ? own : NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_attr_t small_stack;
    void *failure;
    if (!model_supported()) {
        printf("%d %d", model_target() == NULL, model_predict_mean(rows, 1, NULL, 0, scores[0][0]));
        return 0;
    }
    printf("%s", model_target());
    if (fread(rows, sizeof rows, 1, fopen("rows.bin", "rb")) != 1)
        return 1;
    for (int row = 0; row < ROWS; row++)
        members[row] = row % model_member_count();
    pthread_barrier_init(&start, NULL, THREADS);
    pthread_attr_init(&small_stack);
    if (pthread_attr_setstacksize(&small_stack, 64 << 10))
        return 2;
    for (int each = 0; each < THREADS; each++)
        pthread_create(&threads[each], &small_stack, work, scores[each]);
    for (int each = 0; each < THREADS; each++)
        if (pthread_join(threads[each], &failure) || failure || memcmp(scores + each, scores, sizeof *scores))
            return 3;
    return fwrite(scores[0], sizeof scores[0], 1, fopen("scores.bin", "wb")) != 1;
}
"""
# For each number of allocations that succeed, prints: the status, whether one failed, and how many are left.
ALLOCATIONS = """
#include <stdio.h>
#include "model.h"
void *__libc_malloc(size_t), __libc_free(void *);
static int allowed = 1 << 30, held;
void *malloc(size_t size) { return allowed-- > 0 ? (held++, __libc_malloc(size)) : NULL; }
void free(void *block) { held--, __libc_free(block); }
int main(void) {
    static double rows[513 * MODEL_FEATURES], out[513];
    static int members[513];
    setbuf(stdout, NULL);
    for (int limit = 0; limit < 60; limit++) {
        allowed = limit / 2;
        int status = limit % 2 ? model_predict_mean(rows, 513, NULL, 0, out)
                               : model_predict_routed(rows, 513, members, 0, out);
        printf("%d,%d,%d ", status, allowed < 0, held);
    }
}
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, name, source):
    (folder / f"{name}.c").write_text(source)
    options = ("-o", name, "libmodel.so", "-Wl,-rpath,$ORIGIN", "-pthread", "-lm")
    run(require_program("cc"), *STRICT, f"{name}.c", *options, cwd=folder)
    return f"./{name}"


def train_churn(cities, columns):
    frame = make_frame(900, len(cities), cities)[columns]
    return train_lightgbm(frame, make_target(frame) > 0, objective="binary")


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    """Two trainings' folders, each with what its model gives for the manual's row."""
    require_program("cc")
    exported = []
    for cities, columns in [(CITIES, ["age", "city"]), (["Lima", "Rome", "Oslo"], ["city", "age"])]:
        folder = tmp_path_factory.mktemp("churn")
        model = treecomp.compile(train_churn(cities, columns))
        treecomp.export(model, folder, name="churn", shared=True)
        exported.append((folder, model))
    return exported


@pytest.mark.parametrize(
    ("language", "file", "program"),
    [
        ("c", "main.c", "cc"),
        ("rust", "main.rs", "rustc"),
        pytest.param("go", "main.go", "go", marks=pytest.mark.slow),
    ],
)
def test_the_manuals_example_follows_a_retraining_without_a_rebuild(churn, language, file, program, tmp_path):
    require_program(program)
    [source] = re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.M | re.S)
    (tmp_path / file).write_text(source)
    command = source.partition("\n")[0].strip("/* ")
    answers = []
    for folder, model in churn:
        shutil.copytree(folder, tmp_path / "out", dirs_exist_ok=True)
        answers.append(float(run("sh", "-c", command, cwd=tmp_path)))
        assert answers[-1] == model.predict({"age": 41, "city": "Oslo"}).item()
        command = command.rpartition("&&")[2]
    assert answers[0] != answers[1]


@pytest.mark.parametrize("options", ["-std=c89", "-x c++"])
def test_the_exported_example_takes_any_label(churn, options, tmp_path):
    folder, model = churn[0]
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    [command] = re.findall(r"\* (cc .*) \*/", (tmp_path / "churn_example.c").read_text())
    command = command.replace("cc", " ".join(["cc", *STRICT, options]), 1).replace(" lib", " -x none lib")
    run("sh", "-c", command, cwd=tmp_path)
    for city in [*CITIES, "Nowhere"]:
        printed = run("./a.out", "age=41.5", f"city={city}", cwd=tmp_path)
        assert float(printed) == model.predict({"age": 41.5, "city": city}).item()
    assert subprocess.run(["./a.out", "town=Oslo"], cwd=tmp_path, capture_output=True).returncode == 1


@pytest.fixture(scope="module")
def stores():
    frames = [make_frame(600, seed, CITIES[seed:]) for seed in range(6)]
    return treecomp.compile_many(list(map(train_lightgbm, frames)), n_jobs=1)


@pytest.fixture(scope="module")
def folder(stores, tmp_path_factory):
    require_program("cc")
    folder = tmp_path_factory.mktemp("stores")
    treecomp.export(stores, folder, name="model", shared=True, target=TARGETS)
    Library(folder).encode(make_frame(ROWS, 99)).tofile(folder / "rows.bin")
    build(folder, "threads", THREADS)
    return folder


@pytest.mark.parametrize(
    ("cpu", "target"),
    [
        ("", None),
        ("Nehalem", "x86-64-v2"),
        ("Haswell", "x86-64-v3"),
        ("EPYC", "x86-64-v3"),
        ("Skylake-Server,-xsave", "x86-64-v2"),
    ],
)
def test_eight_threads_with_small_stacks_on_each_cpu(stores, folder, cpu, target):
    emulator = (require_program("qemu-x86_64"), "-cpu", cpu) if cpu else ()
    (folder / "scores.bin").unlink(missing_ok=True)
    assert run(*emulator, "./threads", cwd=folder) == (target or stores.for_target(TARGETS).target.name)
    frame = make_frame(ROWS, 99)
    wanted = [
        stores.predict_mean(frame, raw_score=True),
        stores.predict_routed(frame, np.arange(ROWS) % len(stores), raw_score=True),
        stores.predict_sum(frame, raw_score=True),
    ]
    assert_same_bits(np.fromfile(folder / "scores.bin"), np.concatenate(wanted))


def test_it_asks_for_no_later_glibc_than_2_17_and_claims_no_branch_protection(folder):
    listing = run(require_program("readelf"), "--version-info", "--notes", "libmodel.so", cwd=folder)
    versions = {tuple(map(int, each.split("."))) for each in re.findall(r"Name: GLIBC_(\S+)", listing)}
    assert max(versions) <= (2, 17)
    assert "IBT" not in listing


def test_numba_gets_pythons_answers(churn):
    folder, model = churn[1]
    script = f"""
import churn, json
{blocks_of("module.md", "Numba")[0].replace("[0.4, np.nan, 2, 1.5]", "[churn.code('city', 'Oslo'), 41]")}
print(json.dumps(path.tolist()))
"""
    ages = [41, *json.loads(run_python(script, cwd=folder))]
    assert ages[1:] == model.predict([{"city": "Oslo", "age": age} for age in ages[:-1]]).tolist()


def test_a_cpu_below_every_target_gets_a_status(folder):
    assert run(require_program("qemu-x86_64"), "-cpu", "Opteron_G1", "./threads", cwd=folder) == "1 2"


def test_whichever_allocation_fails_the_status_says_so_and_nothing_leaks(folder):
    assert set(run(build(folder, "allocations", ALLOCATIONS), cwd=folder).split()) == {"1,1,0", "0,0,0"}


@pytest.mark.slow
def test_the_objects_for_aarch64_link_and_run(stores, tmp_path):
    _, emulator = require_aarch64_tools()
    with pytest.warns(treecomp.TreecompWarning, match="it is for linux-aarch64"):
        treecomp.export(stores, tmp_path, name="model", shared=True, target="graviton2")
    compiler = require_program("aarch64-linux-gnu-gcc")
    run("sh", "-c", f'cc() {{ {compiler} "$@"; }}; . ./link_model.sh', cwd=tmp_path)
    run(compiler, "model_example.c", "libmodel.so", "-Wl,-rpath,$ORIGIN", cwd=tmp_path)
    row = {"age": 41, "city": "東京", "the_*/_année": 0.5, "shop": 412.0}
    arguments = [f"{name}={value}" for name, value in row.items()]
    printed = run(emulator, "-L", AARCH64_SYSROOT, "./a.out", *arguments, cwd=tmp_path)
    assert float(printed) == stores.predict_mean(row).item()
