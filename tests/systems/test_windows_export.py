"""Exported objects link into Windows programs, which run under wine."""

import subprocess
import sys

import numpy as np
import pytest

from tests.importers import test_corpus as corpus
from tests.support.forests import assert_same_bits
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
