"""Run the code of docs/platforms.md as it is printed, and compare its answers with the trainer's."""

import json
import os
import platform
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import treecomp
from tests.support.labelled import make_frame, make_target, train_lightgbm
from tests.support.recipes import blocks_of, sections_of
from tests.support.requirements import require_program
from tests.support.waiting import wait_until

PAGE = "platforms.md"
FUNCTION = "A function with a cold start"
FRAME = make_frame(12_000, 0)[["age", "city"]]  # More than one of Spark's batches.
REQUESTS = FRAME[:20].astype(object).where(FRAME[:20].notna(), None).to_dict("records")


@pytest.fixture(autouse=True)
def booster(_in_an_empty_folder_without_a_network):
    trained = train_lightgbm(FRAME, make_target(FRAME) > 0, objective="binary")
    trained.save_model("model.txt")
    FRAME.assign(id=FRAME.index).to_parquet("rows.parquet")
    return trained


def run_section(section):
    """Return the names that its code defines. As in a script, its functions are pickled by value."""
    names = {"__name__": "__main__"}
    exec("\n".join(blocks_of(PAGE, section)), names)
    return names


def assert_file_has_the_scores_of(booster):
    found = pd.read_parquet("scores.parquet").sort_values("id")
    np.testing.assert_array_equal(found["id"], FRAME.index)
    np.testing.assert_array_equal(found["score"], booster.predict(FRAME))


def test_every_recipe_has_a_test():
    assert list(sections_of(PAGE)) == ["MLflow", FUNCTION, "PySpark", "Dask", "Recursive forecasts"]


def test_mlflow(booster, monkeypatch):
    import mlflow

    # MLflow would start a Python to list each model's imports.
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, fallback, **__: fallback)
    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/mlflow.db")
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["city"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, lightgbm.LGBMClassifier(n_estimators=9, verbose=-1))
    pipeline.fit(FRAME, np.where(make_target(FRAME) > 0, "stays", "leaves"))
    mlflow.sklearn.log_model(
        pipeline, name="model", registered_model_name="churn-pipeline", serialization_format="cloudpickle"
    )
    names = run_section("MLflow")
    assert_file_has_the_scores_of(booster)
    assert set(pd.read_parquet("scores.parquet")["version"]) == {1}
    np.testing.assert_array_equal(names["classes"], pipeline.predict(FRAME))

    copy = names["served"].get_raw_model()
    trusted = [
        "treecomp.model.Model",
        "treecomp.sklearn.CompiledPipeline",
        "treecomp.sklearn.CompiledLGBMClassifier",
    ]
    logged = mlflow.sklearn.log_model(copy, name="copy", skops_trusted_types=trusted)
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(logged.model_uri).predict(FRAME), names["classes"])


@pytest.fixture
def function():
    """Return the folder of the function."""
    [command] = blocks_of(PAGE, FUNCTION, "sh")
    subprocess.run(f"{sys.executable} -m {command}", shell=True, check=True)
    Path("function/handler.py").write_text(blocks_of(PAGE, FUNCTION)[0])
    return Path("function")


def test_the_function_under_lambdas_runtime_client(booster, function):
    events = [{"body": json.dumps(REQUESTS)}, {"body": '{"age": 41}'}]
    responses = []

    class RuntimeApi(BaseHTTPRequestHandler):
        """What the client asks for its events, and gives the responses."""

        def do_GET(self):
            self.reply(200, json.dumps(events[len(responses)]).encode())

        def do_POST(self):
            responses.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.reply(202, b"")

        def reply(self, status, body):
            self.send_response(status)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "1")
            self.send_header("Content-Type", "application/json")
            self.send_header("Lambda-Runtime-Deadline-Ms", "9999999999999")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), RuntimeApi) as server:
        server.timeout = 0.1
        settings = os.environ | {"AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{server.server_port}"}
        command = [sys.executable, "-m", "awslambdaric", "handler.score"]
        with subprocess.Popen(command, cwd=function, env=settings) as client:
            try:
                wait_until(
                    lambda: server.handle_request() or len(responses) == 2 or client.poll() is not None
                )
            finally:
                client.kill()
    scored, refused = responses
    assert json.loads(scored["body"]) == {"scores": booster.predict(FRAME[:20]).tolist(), "version": 1}
    assert refused["statusCode"] == 422 and "'city'" in refused["body"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the function is exported for x86-64")
def test_the_function_on_glibc_2_17_and_python_3_8(booster, function):
    old_system = Path(os.environ["TREECOMP_TESTS_OLD_SYSTEM"])
    [root] = old_system.glob("*/sysroot")
    emulator = [require_program("qemu-x86_64"), "-cpu", "Nehalem", "-L", root]
    python = [*emulator, "-E", f"LD_LIBRARY_PATH={root}/lib64", old_system / "bin/python"]
    script = f"""
import handler, os, sys
assert (os.confstr("CS_GNU_LIBC_VERSION"), sys.version_info[:2]) == ("glibc 2.17", (3, 8))
print(handler.score({{"body": {json.dumps(REQUESTS)!r}}}, None)["body"])
"""
    done = subprocess.run([*python, "-S", "-c", script], cwd=function, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # That library has an `exp` of its own.
    np.testing.assert_array_max_ulp(json.loads(done.stdout)["scores"], booster.predict(FRAME[:20]), 2)


def test_pyspark(booster, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
    with SparkSession.builder.config("spark.ui.enabled", False).getOrCreate():
        run_section("PySpark")
    assert_file_has_the_scores_of(booster)


def test_dask_in_other_processes(booster):
    from distributed import Client

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
        run_section("Dask")
    assert_file_has_the_scores_of(booster)


def test_recursive_forecasts():
    from mlforecast.utils import generate_daily_series

    generate_daily_series(30, min_length=90).to_parquet("sales.parquet")
    names = run_section("Recursive forecasts")
    pd.testing.assert_frame_equal(names["forecasts"], names["forecaster"].predict(28), check_exact=True)
    [stand_in] = treecomp.sklearn.compile(names["forecaster"]).models_.values()
    assert isinstance(stand_in.model, treecomp.Model)
