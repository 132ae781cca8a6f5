"""One side of a race between two commits. It runs as a script, under whichever treecomp is on its path.

Its arguments are a model file or a folder of them, a file of rows and a target. It first prints the seconds
to its first answer. Each line of input is then a batch size, and is answered by a line with the seconds per
call and a hash of the raw scores.
"""

import hashlib
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import treecomp

MOST_BATCHES = 200  # Of one size. A run goes through them all, so that the CPU cannot learn their branches.
MOST_ENSEMBLE_BATCHES = 10
ROWS = 10_000


def main(source: str, rows_file: str, target: str) -> None:
    rows = np.array(np.load(rows_file, mmap_mode="r")[:ROWS])
    start = time.perf_counter()
    most_batches = MOST_ENSEMBLE_BATCHES if Path(source).is_dir() else MOST_BATCHES
    if Path(source).is_dir():
        predict = partial(treecomp.compile_many(source, target=target).predict_mean, n_jobs=1)
    else:
        predict = treecomp.compile(source, target=target).predict
    predict(rows[:1])
    print(time.perf_counter() - start, flush=True)
    if hasattr(os, "sched_setaffinity"):  # Both sides on one core, since cores differ in their neighbours.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for line in sys.stdin:
        size = int(line)
        batches = [rows[start : start + size] for start in range(0, ROWS - size + 1, size)[:most_batches]]
        digest = hashlib.sha256(b"".join(predict(batch, raw_score=True).tobytes() for batch in batches))
        start = time.perf_counter()
        for batch in batches:
            predict(batch)
        print((time.perf_counter() - start) / len(batches), digest.hexdigest(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
