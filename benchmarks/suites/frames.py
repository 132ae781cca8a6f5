"""pandas and Arrow frames against the same rows in an array."""

from collections.abc import Iterator
from functools import partial

import treecomp
from benchmarks.boosters import load_trainer
from benchmarks.checks import check_models, require, same_bits
from benchmarks.report import duration, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds
from benchmarks.workloads import SMALL

ROWS = 100_000


def run(options: Options) -> Iterator[str]:
    import pandas as pd
    import pyarrow as pa

    for workload in options.workloads or (SMALL,):
        model, rows = treecomp.compile(workload.model_file(), target=options.target), workload.rows(ROWS)
        check_models({options.target: model}, load_trainer(workload.model_file()), rows, workload.name)
        columns = {f"f{index}": column.copy() for index, column in enumerate(rows.T)}
        inputs = {
            "NumPy array": rows,
            "pandas": pd.DataFrame(columns),
            "Arrow, missing as NaN": pa.table(columns),
            "Arrow, missing as null": pa.Table.from_pandas(pd.DataFrame(columns)),
        }
        expected = model.predict(rows)
        for name, data in inputs.items():
            require(same_bits(model.predict(data), expected), f"{name} gives other answers than the array")
        seconds = best_seconds({name: partial(model.predict, data) for name, data in inputs.items()}, 0.5)
        yield f"{workload.name}, target {options.target}: {ROWS:,} rows, one thread."
        lines = [[name, duration(own), times(own / seconds["NumPy array"])] for name, own in seconds.items()]
        yield table(["input", "time", "against the array"], lines)
