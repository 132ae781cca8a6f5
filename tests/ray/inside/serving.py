"""The Ray Serve recipe, as it is printed."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from threading import Event

import numpy as np
import pytest
import ray

from tests.ray.models import frame, train_lightgbm
from tests.ray.namespace import ROOT
from tests.support.waiting import PATIENCE_SECONDS, wait_until

PAGE = (ROOT / "docs/serve.md").read_text(encoding="utf-8")
START, SWAP = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
FRAME = frame(40, seed=99)
REQUESTS = FRAME.astype(object).where(FRAME.notna(), None).to_dict("records")


@pytest.fixture(scope="module")
def boosters():
    return {"model": train_lightgbm(frame(500)), "retrained": train_lightgbm(frame(500, seed=1))}


@pytest.fixture(scope="module")
def names(boosters, tmp_path_factory):
    """Those that the recipe defines. The service is up."""
    from ray import serve

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("serve"))
        for name, booster in boosters.items():
            booster.save_model(f"{name}.txt")
        ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False)
        names = {"__name__": "__main__"}
        exec(START, names)
        yield names
        serve.shutdown()
        ray.shutdown()


def post(body):
    """Return the response's status and its JSON."""
    with closing(HTTPConnection("127.0.0.1", 8000, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", "/", body if isinstance(body, str) else json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def test_a_bad_request_fails_alone(names, boosters):
    bad_requests = [{"a": 1}, REQUESTS[0] | {"c": "tall"}, [1, 2, 3, 4, 0], "{"]
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(post, [*REQUESTS[:20], *bad_requests, *REQUESTS[20:]]))
    refusals = [answers.pop(20) for _ in bad_requests]
    assert answers == [(200, {"score": score}) for score in boosters["model"].predict(FRAME)]
    assert [status for status, _ in refusals] == [422] * len(bad_requests)
    assert "'city'" in refusals[0][1]["error"] and "tall" in refusals[1][1]["error"]


def test_requests_that_wait_together_are_one_call(names):
    class BatchSizes:  # In place of a model. Requests pile up while it works.
        def predict(self, rows, **options):
            time.sleep(0.2)
            return np.full(len(rows), len(rows))

    application = names["Scorer"].options(num_replicas=1).bind(BatchSizes())
    handle = names["serve"].run(application, name="sizes", route_prefix=None)
    responses = [handle.score.remote(row) for row in REQUESTS]
    assert max(response.result() for response in responses) > 1


def test_no_request_fails_during_a_swap(names, boosters):
    old, new = ((200, {"score": booster.predict(FRAME)[0]}) for booster in boosters.values())
    done = Event()
    answers = []

    def keep_asking():
        while not done.wait(0.02):
            answers.append(post(REQUESTS[0]))

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(keep_asking) for _ in range(3)]
        try:
            wait_until(lambda: answers)
            exec(SWAP, names)
            wait_until(lambda: answers[-20:] == [new] * 20)
        finally:
            done.set()
    assert [client.exception() for client in clients] == [None] * 3
    assert answers[0] == old != new
    assert [answer for answer in answers if answer not in (old, new)] == []
