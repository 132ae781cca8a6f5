"""Workers and nodes that die in mid-job. These run last, since Ray takes a while to notice a dead node."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray

import treecomp
from tests.ray.models import assert_same, matrix, train_lightgbm
from treecomp import ClusterError, TreecompWarning

ROWS, SHARD = matrix(30_000, seed=99), 500


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(train_lightgbm(matrix(500, seed=40)))


@pytest.fixture(scope="module")
def trap(cluster, tmp_path_factory):
    """A worker of the node "doomed" that finds this file stops inside its shard, and says so in the file."""
    path = tmp_path_factory.mktemp("trap") / "armed"
    prelude = f"""
import signal, treecomp
predict = treecomp.Model.predict
def trapped(*arguments, **options):
    if os.path.exists({str(path)!r}):
        os.rename({str(path)!r}, {str(path)!r} + f".{{os.getpid()}}")
        os.kill(os.getpid(), signal.SIGSTOP)
    return predict(*arguments, **options)
treecomp.Model.predict = trapped
"""
    cluster.add("doomed", prelude=prelude)
    return path


def predict_with_accident(deployment, trap, accident):
    """Return the results of calls, in the last of which a worker was killed with a shard in its hands."""
    trap.touch()
    deadline = time.monotonic() + 600

    def calls():
        results = [deployment.predict(ROWS)]
        while trap.exists() and time.monotonic() < deadline:
            results.append(deployment.predict(ROWS))
        return results

    with ThreadPoolExecutor() as threads:
        job = threads.submit(calls)
        while not (caught := list(trap.parent.glob("armed.*"))):
            assert not job.done(), job.result()
            time.sleep(0.05)
        caught[0].unlink()
        assert not job.done()
        accident()
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(caught[0].suffix[1:]), signal.SIGKILL)
        return job.result(timeout=600)


def check_complete(deployment, results, model):
    for found in results:
        assert_same(found, model.predict(ROWS))
    assert sum(node.rows for node in deployment.report().nodes) == len(results) * len(ROWS)


def test_a_killed_worker_loses_nothing(deploy, model, trap):
    with deploy(model, "native", "doomed", shard_rows=SHARD) as deployment:
        check_complete(deployment, predict_with_accident(deployment, trap, lambda: None), model)


def test_a_removed_node_loses_nothing_unless_it_was_the_last(cluster, deploy, model, trap):
    deployment = deploy(model, "native", "doomed", shard_rows=SHARD)
    stranded = deploy(model, "doomed", timeout=5)
    results = predict_with_accident(deployment, trap, lambda: cluster.remove("doomed"))
    check_complete(deployment, results, model)
    with pytest.raises(ClusterError, match=r"No live node matches.* None joined in 5 s"):
        stranded.predict(ROWS)


def test_a_node_that_joins_without_treecomp_is_dropped(cluster, deploy, model):
    deployment = deploy(model, "native", "newcomer", shard_rows=SHARD)
    cluster.add("newcomer", prelude="sys.modules['treecomp'] = None")
    ray.get(ray.remote(label_selector={"name": "newcomer"})(lambda: None).remote(), timeout=600)
    results = []
    with pytest.warns(TreecompWarning, match=cluster.id("newcomer")[:8]) as caught:
        while len(results) < 100 and not any(each.category is TreecompWarning for each in caught):
            results.append(deployment.predict(ROWS))
    check_complete(deployment, results, model)


def test_a_shard_that_always_crashes_its_worker_is_given_up(cluster, deploy, model):
    cluster.add("crashing", prelude="import treecomp; treecomp.Model.predict = lambda *_, **__: os._exit(1)")
    with pytest.raises(ClusterError, match="Rows 0 to 10 could not be scored"):
        deploy(model, "crashing").predict(ROWS[:10])
