"""A node whose NumPy is of the other major version. test_on_ray.py installs that, and names its folder."""

import os

import numpy as np
import ray

import treecomp
from tests.ray.models import assert_same, frame, matrix, train_lightgbm
from tests.ray.nodes import Nodes
from treecomp.ray import deploy, survey
from treecomp.ray.planning.rates import measure


def test_either_numpy_drives_the_other(tmp_path):
    boosters = [train_lightgbm(matrix(500, seed), classes=3) for seed in range(2)]
    ensemble = treecomp.compile_many(boosters)
    rows = matrix(1000, seed=99)
    expected = np.stack([booster.predict(rows) for booster in boosters], axis=1)

    @ray.remote(num_cpus=0, label_selector={"name": "other"})
    def drive_the_head(rows):
        deployment = deploy(ensemble, labels={"name": "head"}, shard_rows=300, timeout=600)
        return np.__version__, deployment.predict(np.array(rows)).tolist()

    with Nodes(tmp_path, head_cpus=1) as nodes:
        nodes.add("other", prelude=f"sys.path.insert(0, {os.environ['TREECOMP_TESTS_NUMPY']!r})")
        deployment = deploy(ensemble, labels={"name": "other"}, shard_rows=300, timeout=600)
        for data in (rows, np.ma.masked_invalid(rows), frame(1000, seed=99).drop(columns="city")):
            assert_same(deployment.predict(data), expected)
        assert_same(deployment.predict_routed(rows, np.ones(1000, int)), expected[:, 1])
        assert [node.id for node in deployment.report().nodes] == [nodes.id("other")]
        assert measure(ensemble, survey(labels={"name": "other"}, timeout=600), 600).remote_links

        version, found = ray.get(drive_the_head.remote(rows.tolist()))
        assert version[0] != np.__version__[0]
        assert found == expected.tolist()
