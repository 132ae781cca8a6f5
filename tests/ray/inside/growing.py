"""Clusters that change: nodes join in mid-call, none is up at first, or one is slow to answer."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.autoscaler.v2.sdk import get_cluster_status

import treecomp
from tests.ray.models import assert_same, matrix, train_lightgbm
from tests.support.waiting import wait_until
from treecomp import ClusterError, TreecompWarning

ROWS = matrix(6000, seed=99)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """At first only a head, which has no CPUs."""
    from tests.ray.nodes import Nodes

    with Nodes(tmp_path_factory.mktemp("nodes")) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(train_lightgbm(matrix(500)))


@pytest.fixture
def in_background():
    threads = ThreadPoolExecutor()
    yield threads.submit
    threads.shutdown(wait=False)  # After a failure, the call may never end.


def cpus_in_demand():
    """What an autoscaler sees: those of the tasks that wait for a node."""
    demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands
    requests = [each for demand in demands.ray_task_actor_demand for each in demand.bundles_by_count]
    return sum(request.bundle.get("CPU", 0) * request.count for request in requests)


def rows_by_node(nodes, deployment):
    return {name: node.rows for name, node in nodes.named(deployment.report().nodes).items() if node.rows}


def test_a_cluster_at_zero_is_woken_for_a_deployment_and_again_for_a_call(nodes, model, in_background):
    def with_a_new_node(name, call):
        job = in_background(call)
        wait_until(lambda: cpus_in_demand() or job.done())
        assert not job.done(), job.result()
        nodes.add(name)
        return job.result(600)

    deployment = with_a_new_node("first", lambda: treecomp.ray.deploy(model, timeout=600))
    nodes.remove("first", gracefully=True)
    wait_until(lambda: not ray.cluster_resources().get("CPU") and not cpus_in_demand())
    assert_same(with_a_new_node("second", lambda: deployment.predict(ROWS)), model.predict(ROWS))
    assert rows_by_node(nodes, deployment) == {"second": len(ROWS)}


def test_labels_that_no_node_comes_to_have_are_an_error_and_ask_for_nothing_more(nodes, model, in_background):
    hint = r"No live node matches the labels \{'name': 'gpu'\}. The nodes have name=head"
    with pytest.warns(TreecompWarning, match=f"{hint}.* Waiting up to 4 s"):
        job = in_background(treecomp.ray.deploy, model, labels={"name": "gpu"}, timeout=4)
        wait_until(cpus_in_demand)
        with pytest.raises(ClusterError, match=f"{hint}.* None joined in 4 s"):
            job.result(600)
    wait_until(lambda: not cpus_in_demand())


def slow_until(released):
    """A value for `raw_score` that delays each shard, so that results keep coming for long."""

    class Slow:  # Defined here, so that it is pickled by value.
        def __bool__(self):
            if not released.exists():
                time.sleep(0.3)
            return False

    return Slow()


def test_a_running_call_fills_the_nodes_that_join(nodes, model, in_background, tmp_path, monkeypatch):
    nodes.add("early", labels={"pool": "growing"})
    deployment = treecomp.ray.deploy(model, labels={"pool": "growing"}, shard_rows=15, timeout=600)
    in_flight = [0]
    real_wait = ray.wait

    def wait(futures, **options):
        in_flight.append(len(futures))
        return real_wait(futures, **options)

    monkeypatch.setattr(ray, "wait", wait)
    job = in_background(deployment.predict, ROWS, raw_score=slow_until(tmp_path / "released"))
    try:
        wait_until(lambda: rows_by_node(nodes, deployment))
        assert max(in_flight) == 2
        nodes.add("late", cpus=3, labels={"pool": "growing"})

        def newcomer_leads():
            rows = rows_by_node(nodes, deployment)
            return rows.get("late", 0) > rows["early"]

        wait_until(lambda: newcomer_leads() or job.done())
        assert newcomer_leads()
        assert max(in_flight) == 8
    finally:
        (tmp_path / "released").touch()
    assert_same(job.result(600), model.predict(ROWS))


def test_a_node_that_was_slow_to_answer_is_asked_again(nodes, model, tmp_path):
    installed = tmp_path / "installed"
    installing = f"import time\nwhile not os.path.exists({str(installed)!r}): time.sleep(0.05)"
    nodes.add("quick", labels={"pool": "installing"})
    nodes.add("slow", labels={"pool": "installing"}, prelude=installing)
    treecomp.ray.survey(labels={"name": "quick"}, timeout=600)  # Waits for its worker to start.
    with pytest.warns(TreecompWarning, match=f"{nodes.id('slow')[:8]}.* no answer in 5 s"):
        deployment = treecomp.ray.deploy(model, labels={"pool": "installing"}, shard_rows=500, timeout=5)

    def nodes_after_a_call():
        assert_same(deployment.predict(ROWS), model.predict(ROWS))
        return set(rows_by_node(nodes, deployment))

    assert nodes_after_a_call() == {"quick"}
    installed.touch()
    wait_until(lambda: nodes_after_a_call() == {"quick", "slow"})
