"""Each strategy gives the trainer's answers, with the compilations that it promises."""

import numpy as np
import pytest
import xgboost

import treecomp
from tests.ray.models import assert_same, frame, matrix, train_lightgbm, train_xgboost
from tests.support.old_cpus import OLD_CPU, OLD_TARGET
from treecomp import ClusterError, Target, TreecompWarning

V3 = Target.parse("x86-64-v3")
HOST = Target.host()
OWN = {"native": HOST, "haswell": V3, "epyc": V3, "nehalem": OLD_TARGET}
ROWS = matrix(20_000, seed=99)


def on_every_node(cluster, deployment, call, rows=ROWS):
    """Yield results of `call` until each node has had a part in them. A few shards need not reach all."""
    before = cluster.named(deployment.report().nodes)
    for calls in range(1, 51):
        yield call(rows)
        taken = [
            node.rows - before[name].rows for name, node in cluster.named(deployment.report().nodes).items()
        ]
        assert sum(taken) == calls * len(rows)
        if all(taken):
            return
    pytest.fail(f"a node took no rows: {deployment.report()}")


def check_answers(cluster, deployment, raw, final, rows=ROWS):
    for found in on_every_node(cluster, deployment, lambda X: deployment.predict(X, raw_score=True), rows):
        assert_same(found, raw)
    for found in on_every_node(cluster, deployment, deployment.predict, rows):
        np.testing.assert_array_max_ulp(found, final, 4)


def code_in_use(cluster, deployment):
    return {
        name: (node.target, node.origin) for name, node in cluster.named(deployment.report().nodes).items()
    }


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_common_compiles_once(cluster, deploy, library):
    rows = frame(20_000, seed=99)
    if library == "lightgbm":
        booster = train_lightgbm(frame(500, seed=10))
        raw, final = booster.predict(rows, raw_score=True), booster.predict(rows)
    else:
        booster, table = train_xgboost(frame(500, seed=10)), xgboost.DMatrix(rows, enable_categorical=True)
        raw, final = booster.predict(table, output_margin=True), booster.predict(table)
    model, before = treecomp.compile(booster), cluster.compilations()
    with deploy(model, strategy="common", shard_rows=500) as deployment:
        check_answers(cluster, deployment, raw, final, rows)
        assert code_in_use(cluster, deployment) == dict.fromkeys(OWN, (OLD_TARGET, "artifact"))
    assert cluster.compiled_since(before) == {"driver": 1}


def test_common_ships_the_code_for_leaves_and_explanations_too(cluster, deploy):
    booster = train_lightgbm(matrix(500, seed=11))
    model = treecomp.compile(booster)
    rows = ROWS[:2000]
    leaves = model.predict_leaves(rows)
    # The last bits of SHAP values depend on the target: x86-64-v4 fuses multiplies and adds.
    values = treecomp.compile(booster, target=OLD_TARGET, cache=False).explain(rows)
    before = cluster.compilations()
    with deploy(model, strategy="common", shard_rows=100) as deployment:
        for found in on_every_node(cluster, deployment, deployment.predict_leaves, rows):
            assert_same(found, leaves)
        for found in on_every_node(cluster, deployment, deployment.explain, rows):
            assert_same(found, values)
    assert cluster.compiled_since(before) == {"driver": 3}


@pytest.mark.parametrize(("strategy", "seed"), [("local", 12), ("auto", 13)])
def test_unlike_nodes_compile_once_each(cluster, deploy, strategy, seed):
    booster = train_lightgbm(matrix(500, seed))
    model, before = treecomp.compile(booster), cluster.compilations()
    with deploy(model, strategy=strategy, shard_rows=500) as deployment:
        check_answers(cluster, deployment, booster.predict(ROWS, raw_score=True), booster.predict(ROWS))
        assert code_in_use(cluster, deployment) == {name: (own, "compiled") for name, own in OWN.items()}
        assert deployment.report().strategy == "local"
    deploy(model, strategy=strategy).close()
    assert cluster.compiled_since(before) == dict.fromkeys(OWN, 1)


def test_auto_compiles_nothing_for_a_model_built_for_the_cluster(cluster, deploy):
    booster = train_lightgbm(matrix(500, seed=14))
    model, before = treecomp.compile(booster, target=OWN.values()), cluster.compilations()
    with deploy(model, shard_rows=500) as deployment:
        check_answers(cluster, deployment, booster.predict(ROWS, raw_score=True), booster.predict(ROWS))
        assert code_in_use(cluster, deployment) == {name: (own, "artifact") for name, own in OWN.items()}
        assert str(deployment.report()).startswith("Strategy 'prebuilt'. The model has code for every")
    assert cluster.compiled_since(before) == {}


def test_an_older_node_that_joins_later_compiles_for_itself(cluster):
    booster = train_lightgbm(matrix(500, seed=15))
    model, before = treecomp.compile(booster, target=OLD_TARGET), cluster.compilations()
    labels = {"name": "in(haswell,epyc,late)"}
    with treecomp.ray.deploy(model, labels=labels, shard_rows=500, timeout=600) as deployment:
        assert deployment.report().strategy == "common"  # An Intel and an AMD node with one fingerprint.
        cluster.add("late", emulate=OLD_CPU)
        try:
            treecomp.ray.survey(labels={"name": "late"}, timeout=600)  # Waits for its worker to start.
            for _ in range(100):
                assert_same(deployment.predict(ROWS, raw_score=True), booster.predict(ROWS, raw_score=True))
                if "late" in code_in_use(cluster, deployment):
                    break
        finally:
            cluster.remove("late")
        shipped = dict.fromkeys(["haswell", "epyc"], (V3, "artifact"))
        assert code_in_use(cluster, deployment) == shipped | {"late": (OLD_TARGET, "compiled")}
    assert cluster.compiled_since(before) == {"driver": 1, "late": 1}


def test_a_node_without_treecomp_is_left_out(cluster, deploy):
    model = treecomp.compile(train_lightgbm(matrix(500)))
    by_id = {"ray.io/node-id": f"in({cluster.id('native')},{cluster.id('bare')})"}
    for labels in ({"name": "in(head,native,bare)"}, by_id):
        with pytest.warns(TreecompWarning, match=f"{cluster.id('bare')[:8]}.*treecomp does not work there"):
            deployment = treecomp.ray.deploy(model, labels=labels, shard_rows=500, timeout=600)
        assert_same(deployment.predict(ROWS), model.predict(ROWS))
        assert list(cluster.named(deployment.report().nodes)) == ["native"]


@pytest.mark.parametrize(
    ("name", "timeout", "message"),
    [("head", 0.1, "no CPUs there. None joined in 0.1 s"), ("bare", 600, "does not work there")],
)
def test_labels_that_leave_no_node_are_an_error(deploy, name, timeout, message):
    with pytest.raises(ClusterError, match=message):
        deploy(treecomp.compile(train_lightgbm(matrix(500))), name, timeout=timeout)
