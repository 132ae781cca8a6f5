"""Run the code of docs/recipes.md as it is printed, and compare its answers with the trainer's."""

import functools
import json
import re
import shlex
import shutil
import socket
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from threading import Event

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pytest
import uvicorn

import treecomp
from tests.support.processes import run_python
from tests.support.recipes import blocks_of, sections_of
from tests.support.waiting import PATIENCE_SECONDS, wait_until
from treecomp import cli

ROOT = Path(__file__).parent.parent
SERVICE = "A FastAPI service"
NIGHTLY = "Nightly retraining"
LOOPBACK = "127.0.0.1"


def make_frame(count=5000):
    """It has missing values, and more rows than one of DuckDB's vectors."""
    random = np.random.default_rng(0)
    age = random.integers(18, 80, count)
    income = np.where(random.random(count) < 0.1, np.nan, random.normal(50, 10, count))
    city = pd.Categorical.from_codes(random.integers(-1, 3, count), ["Rome", "Oslo", "Bern"])
    return pd.DataFrame({"age": age, "income": income, "city": city})


FRAME = make_frame()
SALES = FRAME["age"] + FRAME["income"].fillna(90) + 20 * FRAME["city"].cat.codes
REQUESTS = FRAME[:20].astype(object).where(FRAME[:20].notna(), None).to_dict("records")


def train(rounds, frame=FRAME):
    return lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(frame, SALES), rounds)


def code_of(section, language="python"):
    return "\n".join(blocks_of("recipes.md", section, language))


def run_section(section):
    """Return the names that its code defines."""
    names = {}
    exec(code_of(section), names)
    return names


def run_command(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", shlex.split(command))
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert not ended.value.code


@pytest.fixture(autouse=True)
def booster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained = train(5)
    trained.save_model("model.txt")
    FRAME.assign(id=FRAME.index).to_parquet("rows.parquet")
    return trained


def assert_file_has_the_scores_of(booster):
    found = pd.read_parquet("scores.parquet").sort_values("id")
    rows = FRAME[FRAME["age"] >= 30]
    np.testing.assert_array_equal(found["id"], rows.index)
    np.testing.assert_array_equal(found["score"], booster.predict(rows))


def test_every_recipe_has_a_test():
    assert list(sections_of("recipes.md")) == [SERVICE, NIGHTLY, "polars lazy frames", "DuckDB"]


def test_nightly_retraining(booster, monkeypatch):
    def save(folder, boosters):
        Path(folder).mkdir()
        for store, each in boosters.items():
            each.save_model(f"{folder}/{store}.txt")

    def check(boosters):
        ensemble = treecomp.load("stores.tcm", jit=False)
        assert ensemble.names == tuple(boosters)
        expected = np.column_stack([each.predict(FRAME) for each in boosters.values()])
        np.testing.assert_array_equal(ensemble.predict(FRAME), expected)

    worse, better = train(2), train(9)
    first_build, update = code_of(NIGHTLY, "sh").strip().split("\n\n")
    save("stores", {"412": booster, "413": booster, "west": booster})
    run_command(first_build, monkeypatch)
    shutil.rmtree("stores")
    save("retrained", {"411": worse, "412": better, "413": worse})
    stores = np.resize([411, 412, 413], len(FRAME))
    FRAME.assign(store=stores, sales=SALES).to_parquet("held_out.parquet")
    run_section(NIGHTLY)
    check({"412": better, "413": booster, "west": booster, "411": worse})
    run_command(update, monkeypatch)
    check({"412": better, "413": worse, "411": worse})


def test_polars(booster):
    run_section("polars lazy frames")
    assert_file_has_the_scores_of(booster)


def test_duckdb(booster, monkeypatch):
    no_downloads = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    monkeypatch.setattr(duckdb, "connect", functools.partial(duckdb.connect, config=no_downloads))
    names = run_section("DuckDB")
    assert_file_has_the_scores_of(booster)
    assert names["total"] == pytest.approx(booster.predict(FRAME).sum())


@pytest.fixture
def build(monkeypatch):
    """Run the page's command, to make the artifact of a booster. Only this CPU's code is worth the wait."""
    command = re.sub(r"--march \S+", "", code_of(SERVICE, "sh"))

    def run(booster):
        booster.save_model("model.txt")
        run_command(command, monkeypatch)

    return run


@pytest.fixture
def port(booster, build):
    """That of the service, which runs in a thread and listens on loopback."""
    build(booster)
    service = run_section(SERVICE)
    service["POLL_SECONDS"] = 0.01
    server = uvicorn.Server(uvicorn.Config(service["app"], log_config=None, access_log=False))
    with socket.create_server((LOOPBACK, 0)) as listener, ThreadPoolExecutor(1) as pool:
        running = pool.submit(server.run, [listener])
        try:
            wait_until(lambda: server.started or running.done())
            assert server.started
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True


def post(port, rows):
    """Return the response's status and text."""
    with closing(HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", "/predict", json.dumps(rows), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def scores(port, rows):
    status, text = post(port, rows)
    assert status == 200, text
    return json.loads(text)["scores"]


def test_the_service_answers_as_the_trainer(booster, port):
    expected = booster.predict(FRAME[:20]).tolist()
    assert scores(port, REQUESTS) == expected
    assert [scores(port, row | {"note": "extra"}) for row in REQUESTS] == [[score] for score in expected]
    status, text = post(port, {"age": 41, "city": "Oslo"})
    assert status == 422 and "income" in text


def test_no_request_fails_during_a_swap(booster, port, build, caplog):
    retrained = train(7)
    old_scores = booster.predict(FRAME[:20]).tolist()
    new_scores = retrained.predict(FRAME[:20]).tolist()
    done = Event()

    def keep_asking():
        answers = []
        while not done.wait(0.005):
            answers.append(scores(port, REQUESTS))
        return answers

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            Path("model.tcm").write_bytes(Path("model.tcm").read_bytes()[:-1])
            wait_until(lambda: "cut short" in caplog.text)
            treecomp.compile(train(5, FRAME.rename(columns={"age": "years"}))).save("model.tcm")
            wait_until(lambda: "years" in caplog.text)
            assert scores(port, REQUESTS) == old_scores
            build(retrained)
            wait_until(lambda: scores(port, REQUESTS) == new_scores)
        finally:
            done.set()
    for caller in callers:
        answers = caller.result()
        old_count = answers.count(old_scores)
        assert answers == [old_scores] * old_count + [new_scores] * (len(answers) - old_count)


def test_the_smallest_install_is_enough(booster, build):
    """Every other dependency of treecomp is made impossible to import, and so are the data libraries."""
    build(booster)
    installed = code_of(SERVICE, "text").split()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    dependencies = [re.match(r"[\w-]+", each).group() for each in project["dependencies"]]
    absent = [name.removeprefix("py-").replace("-", "_") for name in dependencies if name not in installed]
    absent += ["lightgbm", "xgboost", "pandas", "polars", "scipy", "sklearn"]
    Path("service.py").write_text(code_of(SERVICE))
    printed = run_python(f"""
        import sys
        sys.modules.update(dict.fromkeys({absent}))
        import service
        print(service.open_model().predict({REQUESTS}).tolist())
    """)
    assert json.loads(printed) == booster.predict(FRAME[:20]).tolist()
