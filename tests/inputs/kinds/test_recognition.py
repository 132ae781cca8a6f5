"""Each kind of input is told from its class."""

from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from treecomp.inputs.kinds.recognition import InputKind, kind_of

TABLE = pa.table({"a": [1]})
EXAMPLES = {
    InputKind.ARRAY: [np.zeros(1), np.ma.zeros(1)],
    InputKind.SPARSE: [sparse.csr_array([[1]]), sparse.dok_matrix([[1]])],
    InputKind.MAPPING: [{}, OrderedDict()],
    InputKind.SEQUENCE: [[], (), range(1)],
    InputKind.PANDAS_FRAME: [pd.DataFrame(), type("Subclass", (pd.DataFrame,), {})()],
    InputKind.PANDAS_SERIES: [pd.Series([1])],
    InputKind.PANDAS_ARRAY: [pd.RangeIndex(1), pd.Categorical(["a"]), pd.array([1])],
    InputKind.POLARS_FRAME: [pl.DataFrame()],
    InputKind.POLARS_SERIES: [pl.Series([1])],
    InputKind.ARROW_TABLE: [TABLE, *TABLE.to_batches()],
    InputKind.ARROW_ARRAY: [TABLE["a"], pa.array([1])],
    InputKind.ARROW_STREAM: [TABLE.to_reader(), SimpleNamespace(__arrow_c_array__=None)],
    InputKind.OTHER: ["text", b"", None, SimpleNamespace()],
}


@pytest.mark.parametrize("kind", InputKind)
def test_the_kind_of_each_class(kind):
    assert {kind_of(example) for example in EXAMPLES[kind]} == {kind}
