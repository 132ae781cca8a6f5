"""`Predictor` under Ray Data. test_predictor.py has the rest, which needs no cluster."""

import numpy as np
import pyarrow as pa
import pytest
import ray

import treecomp
from tests.ray.models import assert_same, frame, train_lightgbm
from treecomp import InputError
from treecomp.ray import Predictor

FRAME = frame(3000, seed=99)
NATIVE = {"label_selector": {"name": "native"}}


@pytest.fixture(scope="module")
def booster(cluster):
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars, context.raise_original_map_exception = False, True
    # Ray Data's own tasks, too, would be slow on the emulated nodes.
    context.execution_options.label_selector = NATIVE["label_selector"]
    return train_lightgbm(frame(500, seed=30))


def scored(model, batch_format, **options):
    table = pa.table(FRAME.assign(id=np.arange(len(FRAME))))
    return ray.data.from_arrow([table[:1700], table[1700:]]).map_batches(
        Predictor,
        fn_constructor_args=(model,),
        fn_constructor_kwargs={"keep": ["id", "city"]} | options,
        batch_format=batch_format,
        batch_size=700,
        compute=ray.data.ActorPoolStrategy(size=1),
        **NATIVE,
    )


@pytest.mark.parametrize("batch_format", ["pyarrow", "pandas"])
def test_batches_keep_their_categories(booster, batch_format):
    model = treecomp.compile(booster)
    found = scored(ray.put(model) if batch_format == "pandas" else model, batch_format).to_pandas()
    assert list(found.columns) == ["id", "city", "prediction"]
    found = found.sort_values("id")
    assert_same(found["prediction"].to_numpy(float), booster.predict(FRAME))
    assert found["city"].isna().tolist() == FRAME["city"].isna().tolist()


def test_numpy_batches_are_refused_by_a_categorical_model(booster):
    with pytest.raises(InputError, match="NumPy batches can corrupt"):
        scored(treecomp.compile(booster), "numpy").take_all()


def test_an_ensemble_routes_by_a_category_column(booster):
    ensemble = treecomp.compile_many({"oslo": booster, "bern": train_lightgbm(frame(500, seed=31))})
    found = scored(ensemble, "pyarrow", method="predict_routed", keys="city", default=np.nan).to_pandas()
    expected = ensemble.predict_routed(FRAME, "city", default=np.nan)
    np.testing.assert_array_equal(
        found.sort_values("id")["prediction"].to_numpy(float, na_value=np.nan), expected
    )
