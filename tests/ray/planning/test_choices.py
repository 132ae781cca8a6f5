"""Strategies and estimates for clusters that are only described. No cluster is started."""

import pytest

import treecomp
from tests.ray.models import frame, matrix, train_lightgbm
from treecomp import InputError, Target
from treecomp.portable import members_of
from treecomp.ray.cluster.nodes import Node, Survey
from treecomp.ray.deployment.shard_costs import ShardCost
from treecomp.ray.deployment.strategies import check_strategy, choose_strategy, model_to_ship
from treecomp.ray.planning.placement import estimate
from treecomp.ray.planning.rates import NetworkLink, Rates, timing_rows

V2, V3, V4, ARM = map(Target.parse, ["x86-64-v2", "x86-64-v3", "x86-64-v4", "neoverse-n1"])


def cluster(*cpus, cores=1):
    return Survey(
        tuple(Node(id=str(at), target=Target.parse(cpu), cores=cores) for at, cpu in enumerate(cpus))
    )


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(train_lightgbm(matrix(500)), target=[V2, V3])


def test_common_ships_one_target_for_each_architecture(model):
    choice = choose_strategy("common", model, cluster("skylake-avx512", "znver2", "neoverse-n1"))
    assert set(members_of(model_to_ship(model, choice.targets)).targets) == {V3, ARM}


@pytest.mark.parametrize(
    ("cpus", "strategy", "targets", "reason"),
    [
        (["haswell", "znver2", "neoverse-n1"], "common", {V3, ARM}, "every node's own"),
        (["haswell", "nehalem"], "prebuilt", {V2, V3}, "has code for every"),
        (["x86-64-v4", "nehalem", "neoverse-n1"], "local", set(), "hold back nodes with x86-64-v4."),
    ],
)
def test_auto_says_why(model, cpus, strategy, targets, reason):
    choice = choose_strategy("auto", model, cluster(*cpus))
    assert (choice.strategy, set(choice.targets)) == (strategy, targets)
    assert reason in choice.reason


def test_nodes_do_not_compile_what_was_loaded_without_jit(model, tmp_path):
    model.for_target("native").save(tmp_path / "model.tcm")
    frozen = treecomp.load(tmp_path / "model.tcm", jit=False)
    assert choose_strategy("auto", frozen, cluster(V2, V4)).strategy == "common"
    with pytest.raises(InputError, match="jit=False"):
        check_strategy("local", frozen)


def estimates(core_rate, prices):
    """Ten million rows; the driver's node and another have V3, and a third is half as fast."""
    rates = Rates(
        driver_rows_per_second=4 * core_rate,
        shard_costs={V3: ShardCost(0, 1 / core_rate), V2: ShardCost(0, 2 / core_rate)},
        local_link=NetworkLink(4e9, 0, 0),
        remote_links=dict.fromkeys([V2, V3], NetworkLink(1e8, 0, 0)),
        driver_node_id="0",
        input_bytes=92,
        result_bytes={"predict_mean": 8, "predict": 7908},
    )
    found = estimate(rates, cluster(V3, V3, V2, cores=4), 10**7, prices, 100)
    return {(each.method, each.placement): each for each in found}


def test_heavy_work_scales_until_the_drivers_link_is_full():
    found = estimates(1e4, {V3: 3.6, V2: 1.8, "driver": 0})
    expected = {
        ("predict_mean", "driver"): (250, "scoring", 0),
        ("predict_mean", "group x86-64-v2"): (500, "scoring", 0.025),
        ("predict_mean", "all nodes"): (100, "scoring", 0.015),
        ("predict_mean", "100 nodes of x86-64-v3"): (10, "transfer", 0.1),
        ("predict", "100 nodes of x86-64-v3"): (800, "transfer", 8),
    }
    for key, (seconds, limit, cost) in expected.items():
        # The driver serves one CPU after another, and each CPU's last shards travel while it waits.
        assert seconds * (1 - 1e-9) <= found[key].seconds <= seconds * 1.01
        assert found[key].cost_per_million_rows == pytest.approx(cost * found[key].seconds / seconds)
        assert found[key].limit == limit


def test_a_small_model_is_quickest_on_the_driver():
    found = estimates(2e7, {V3: 3.6})
    assert min(found.values(), key=lambda each: each.seconds).placement == "driver"
    assert found["predict", "driver"].cost_per_million_rows == pytest.approx(0.125 / 10 * 0.001)
    assert found["predict", "all nodes"].cost_per_million_rows is None


def test_the_plans_rows_fit_members_with_different_columns():
    rows = frame(500).drop(columns="city")
    ensemble = treecomp.compile_many([train_lightgbm(rows[["c", "a"]]), train_lightgbm(rows)])
    assert len(set(ensemble.predict_mean(timing_rows(ensemble)))) > 10
