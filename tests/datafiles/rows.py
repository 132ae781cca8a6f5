"""The rows that these tests write as files, and score."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
from numpy.testing import assert_array_equal

from tests.support.predict_command import run

RANDOM = np.random.default_rng(0)
CODES = ["007", "7", "a/b=c %", "2024-01-31"]
FRAME = pd.DataFrame(
    {
        "price": np.append(RANDOM.integers(0, 9, 60), RANDOM.normal(size=60)),  # Whole numbers at first.
        "age": np.append([np.nan] * 30, RANDOM.integers(0, 90, 90)),  # Missing at first.
        "code": pd.Categorical(RANDOM.choice([*CODES, None], 120), CODES),
        "store": pd.Categorical(RANDOM.choice([412, 9, 10], 120), [412, 9, 10]),
    }
)
TARGET = FRAME["code"].cat.codes * 5 + FRAME["store"].cat.codes ** 2 + FRAME["price"] + (FRAME["age"] > 40)
ROWS = FRAME.astype({"code": object, "store": int}).assign(id=[f"{row:04}" for row in range(120)])
TABLE = pa.Table.from_pandas(ROWS).replace_schema_metadata()
NUMBERS = ROWS[["price", "age", "store"]]


def predict(*arguments, **options):
    """The output, with the kept cells as text. There must be no warning."""
    result = run(*arguments, **options)
    assert not result.stderr
    return pd.read_csv(io.StringIO(result.stdout), dtype=object)


def assert_scores(output, expected):
    assert_array_equal(output["prediction"].to_numpy().astype(expected.dtype), expected)


def as_json(table):
    """As Spark writes it, with no nulls. Whole numbers have no point."""
    rows = [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()]
    return "".join(json.dumps(row).replace(".0,", ",") + "\n" for row in rows)


def write(name, content=""):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(content, path)
    elif path.suffix == ".csv":
        content.to_pandas().to_csv(path, index=False)
    else:
        path.write_text(as_json(content))
