"""A compiled Pipeline on nodes of several kinds."""

import numpy as np
import polars as pl
import xgboost

import treecomp
from tests.support.pipelines import usual_pipeline


def test_each_kind_of_frame_gets_the_pipelines_answers(deploy):
    pipeline, rows = usual_pipeline(xgboost.XGBRegressor(n_estimators=30, n_jobs=1))
    rows.loc[::7, "city"] = None
    narrow = rows.astype({"amount": "f4", "age": "f4", "ratio": "f4"})
    deployment = deploy(treecomp.compile(pipeline), "native", "haswell")
    for given in (rows, narrow, pl.from_pandas(narrow)):
        assert np.array_equal(deployment.predict(given), pipeline.predict(given))
    assert np.array_equal(deployment.predict(dict(narrow.items())), pipeline.predict(narrow))
