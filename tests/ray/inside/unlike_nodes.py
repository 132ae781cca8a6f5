"""Nodes that lack libraries or rights, and deployments that outlive their connection."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import ray
import scipy.sparse

import treecomp
from tests.process.refusing import refusing_executable_memory
from tests.ray.models import assert_same, frame, matrix, train_lightgbm
from tests.ray.nodes import Nodes
from treecomp import ClusterError, TreecompWarning
from treecomp.ray import deploy, survey

FRAME = frame(1000, seed=99)
WITHOUT_LIBRARIES = "sys.modules.update(dict.fromkeys(['pandas', 'polars', 'scipy']))"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Nodes(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.add("plain", prelude=WITHOUT_LIBRARIES, labels={"gpu": "H100"})
        yield nodes


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(frame(500))


def rows_by_node(nodes, deployment):
    return {name: node.rows for name, node in nodes.named(deployment.report().nodes).items() if node.rows}


@pytest.mark.parametrize(
    "rows",
    [FRAME, FRAME.astype({"city": object}), FRAME.convert_dtypes(), dict(FRAME), pl.from_pandas(FRAME)],
    ids=["pandas", "objects", "nullable", "dict of Series", "polars"],
)
def test_a_node_scores_frames_and_keys_of_libraries_that_it_lacks(nodes, booster, rows):
    keys = pd.Series(["only"] * len(FRAME), dtype="category")
    deployment = deploy(treecomp.compile_many({"only": booster}), shard_rows=300, timeout=600)
    assert_same(deployment.predict_routed(rows, keys), booster.predict(FRAME))
    assert rows_by_node(nodes, deployment) == {"plain": len(FRAME)}


def test_the_driver_scores_what_a_node_cannot_read(nodes):
    booster = train_lightgbm(matrix(500))
    rows = scipy.sparse.csr_matrix(np.nan_to_num(matrix(1000, seed=99)).clip(0))
    deployment = deploy(treecomp.compile(booster), shard_rows=300, timeout=600)
    with pytest.warns(TreecompWarning, match=f"Node {nodes.id('plain')[:8]} cannot read .*scipy"):
        assert_same(deployment.predict(rows), booster.predict(rows))
    assert rows_by_node(nodes, deployment) == {"head": 1000}


def test_spaces_in_a_list_of_labels_mean_nothing(nodes, booster):
    assert list(nodes.named(survey(labels={"gpu": "!in(A100, H100)"}, timeout=600).nodes)) == ["head"]
    deployment = deploy(treecomp.compile(booster), labels={"gpu": "in(A100, H100)"}, timeout=600)
    assert_same(deployment.predict(FRAME), booster.predict(FRAME))


def test_a_node_without_executable_memory_is_left_out(nodes, booster):
    deployment = deploy(treecomp.compile(booster), shard_rows=50, timeout=600)
    nodes.add("confined", prelude=refusing_executable_memory())
    (node,) = survey(labels={"name": "confined"}, timeout=600).nodes
    assert "refused executable memory" in node.problem
    with warnings.catch_warnings(record=True, action="always", category=TreecompWarning) as caught:
        for _ in range(100):  # Until Ray gives the new node a shard.
            assert_same(deployment.predict(FRAME), booster.predict(FRAME))
            if any("refused executable memory" in str(each.message) for each in caught):
                break
        else:
            pytest.fail("The node was never left out.")
    nodes.remove("confined", gracefully=True)


def test_a_deployment_ends_with_its_connection(nodes, booster):
    model = treecomp.compile(booster)
    old = deploy(model, labels={"name": "plain"}, timeout=600)
    address = ray.get_runtime_context().gcs_address
    ray.shutdown()
    ray.init(address=address, log_to_driver=False)
    with old, pytest.raises(ClusterError, match="Deploy the model again"):
        old.predict(FRAME)
    assert_same(deploy(model, labels={"name": "plain"}, timeout=600).predict(FRAME), booster.predict(FRAME))
