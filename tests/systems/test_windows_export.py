"""Exported objects link into Windows programs, which run under wine."""

import subprocess
import sys

import numpy as np
import pytest

import treecomp
from tests.importers import test_corpus as corpus
from tests.support.forests import assert_same_bits
from tests.support.labelled import CITIES, make_frame, train_lightgbm
from tests.support.libraries import STRICT
from tests.support.requirements import require_program

PROGRAM = """
#include <stdio.h>
#include "model.h"

static double rows[10000 * MODEL_FEATURES], out[10000 * MODEL_RAW_OUTPUTS];

int main(void) {
    size_t count = fread(rows, MODEL_FEATURES * sizeof(double), 10000, fopen("rows.bin", "rb"));
    FILE *scores = fopen("scores.bin", "wb");
    if (!model_supported() || model_predict(rows, count, 1, out))
        return 1;
    fwrite(out, MODEL_RAW_OUTPUTS * sizeof(double), count, scores);
    for (size_t row = 0; row < count; row++)
        if (model_predict(rows + row * MODEL_FEATURES, 1, 1, out + row * MODEL_RAW_OUTPUTS))
            return 1;
    fwrite(out, MODEL_RAW_OUTPUTS * sizeof(double), count, scores);
    if (model_predict(rows, count, 0, out))
        return 1;
    fwrite(out, MODEL_OUTPUTS * sizeof(double), count, scores);
    return fclose(scores);
}
"""
CALL_THE_DLL = """
import pathlib, subprocess, numpy, pandas
from tests.support.libraries import Library

library = Library(pathlib.Path.cwd())
rows = library.encode(pandas.read_pickle("rows.pickle"))
numpy.save("means.npy", library.score(library.predict_mean, rows, None))
import model
assert model.predict_mean(rows).tolist() == numpy.load("means.npy").tolist()
printed = subprocess.check_output(["example.exe", "age=41.5", "shop=4.12e2"])
pathlib.Path("printed.txt").write_bytes(library.target() + b" " + printed)
"""


@pytest.mark.parametrize("exporter", ["linux", "windows"])
def test_a_program_gives_the_trainers_scores(other_python, exporter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, rows, [(raw, final)] = corpus.load("lgb-4.7.0-multiclass-categorical")
    (tmp_path / "model.txt").write_bytes(path.read_bytes())
    rows.astype(np.float64).tofile("rows.bin")
    (tmp_path / "main.c").write_text(PROGRAM)
    python, target = (sys.executable, "haswell@windows") if exporter == "linux" else (other_python, "native")
    subprocess.run(
        [python, "-m", "treecomp", "export", "model.txt", "-o", ".", "--march", target], check=True
    )

    compiler = [require_program("x86_64-w64-mingw32-gcc"), "-Wall", "-Werror", "model.obj"]
    for source in ("model_example.c", "main.c"):
        subprocess.run([*compiler, source, "-o", f"{source[:-2]}.exe"], check=True)
    run_both = (
        "import subprocess; [subprocess.check_call(name) for name in ('model_example.exe', 'main.exe')]"
    )
    subprocess.run([other_python, "-c", run_both], check=True)
    in_a_batch, row_by_row, predictions = np.fromfile("scores.bin").reshape(3, *raw.shape)
    assert_same_bits(in_a_batch, raw)
    assert_same_bits(row_by_row, raw)
    assert corpus.agree(predictions, final, corpus.LINK_ULPS)


def test_a_dll_takes_labels_and_picks_its_code(other_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stores = treecomp.compile_many(
        [train_lightgbm(make_frame(600, seed, CITIES[seed:])) for seed in range(3)]
    )
    with pytest.warns(treecomp.TreecompWarning, match="it is for windows-x86-64"):
        treecomp.export(stores, ".", shared=True, target=["x86-64@windows", "haswell@windows"])
    gcc, *arguments = (tmp_path / "link_model.bat").read_text().splitlines()[-1].split()
    compiler = require_program(f"x86_64-w64-mingw32-{gcc}")
    subprocess.run([compiler, *arguments], check=True)
    subprocess.run([compiler, *STRICT, "model_example.c", "model.dll", "-o", "example.exe"], check=True)

    frame = make_frame(700, 99)
    frame.to_pickle("rows.pickle")
    subprocess.run([other_python, "-c", CALL_THE_DLL], check=True)
    assert_same_bits(np.load("means.npy"), stores.predict_mean(frame))
    target, printed = (tmp_path / "printed.txt").read_text().split()
    assert target == "x86-64-v3"
    assert float(printed) == stores.predict_mean(dict.fromkeys(frame) | {"age": 41.5, "shop": 412}).item()
