"""Deployments that cut their own shards, and a worker that serves many models."""

import time

import numpy as np
import pytest
import ray

import treecomp
from tests.ray.models import assert_same, matrix, train_lightgbm
from tests.support.kinds import lightgbm_text, stump
from tests.support.waiting import wait_until
from treecomp.ray.deployment.placing import ShardPlacer

ROWS = matrix(8000, seed=99)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    from tests.ray.nodes import Nodes

    with Nodes(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.add("first")
        nodes.add("second")
        yield nodes


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(train_lightgbm(matrix(500)))


@pytest.fixture
def shard_lengths(monkeypatch):
    lengths = []
    start = ShardPlacer.start

    def recording_start(self, node_id, selector, arguments):
        rows, _ = arguments[-1].open()
        lengths.append(len(rows))
        return start(self, node_id, selector, arguments)

    monkeypatch.setattr(ShardPlacer, "start", recording_start)
    return lengths


def test_costs_are_kept_between_calls(nodes, model, shard_lengths):
    with treecomp.ray.deploy(model, labels={"name": "first"}, timeout=600) as deployment:
        assert_same(deployment.predict(ROWS), model.predict(ROWS))
        assert shard_lengths[0] == 512
        shard_lengths.clear()
        assert_same(deployment.predict(ROWS), model.predict(ROWS))
        assert shard_lengths[0] > 512
        shard_lengths.clear()
        assert_same(deployment.explain(ROWS), model.explain(ROWS))
        assert shard_lengths[0] == 512


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_node_that_other_work_takes_does_not_stop_a_call(nodes, model, name, tmp_path):
    def hold():
        (tmp_path / "held").touch()
        while not (tmp_path / "released").exists():
            time.sleep(0.05)

    def rows_there():
        return nodes.named(deployment.report().nodes)[name].rows

    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    with treecomp.ray.deploy(model, timeout=600) as deployment:
        deployment.predict(ROWS[:10])  # It finds both nodes free.
        holder = ray.remote(num_cpus=1, label_selector={"name": name})(hold).remote()
        wait_until((tmp_path / "held").exists)
        before = rows_there()
        for _ in range(3):
            assert_same(deployment.predict(ROWS), model.predict(ROWS))
        assert rows_there() == before
        assert sum(node.rows for node in deployment.report().nodes) == 10 + 3 * len(ROWS)
        (tmp_path / "released").touch()
        ray.get(holder)


def test_a_worker_keeps_hundreds_of_separate_models(nodes):
    def score(model, rows):
        from unittest import mock

        from treecomp.runtime import selector

        with mock.patch.object(selector, "LinkedKernel", wraps=selector.LinkedKernel) as kernel:
            return model.predict(rows, raw_score=True), kernel.call_count

    ensemble = treecomp.compile_many([lightgbm_text([stump(index)]) for index in range(300)], n_jobs=1)
    models = [ray.put(ensemble[name]) for name in ensemble.names]
    rows = ROWS[:5, : ensemble[0].n_features] * 500
    task = ray.remote(num_cpus=1, label_selector={"name": "first"})(score)
    for expected_link_count in (300, 0):
        scores, link_counts = zip(
            *ray.get([task.remote(each, rows) for each in models], timeout=600), strict=True
        )
        assert_same(np.column_stack(scores), ensemble.predict(rows, raw_score=True))
        assert sum(link_counts) == expected_link_count
