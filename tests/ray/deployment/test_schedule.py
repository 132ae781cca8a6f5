"""A call's schedule on imagined nodes, with an imagined clock. No cluster is started."""

import heapq
import itertools
import math
import random
from typing import NamedTuple

import pytest

from treecomp import Target
from treecomp.ray.cluster.nodes import Node, Survey
from treecomp.ray.deployment.schedule import Experience, Schedule
from treecomp.ray.deployment.shard_costs import CostHistory, ShardCost
from treecomp.ray.planning.placement import estimate
from treecomp.ray.planning.rates import NetworkLink, Rates

FAST, SLOW = Target.parse("x86-64-v4"), Target.parse("x86-64-v2")
ENSEMBLE = ShardCost(0.01, 11e-6)
ROW_BYTES = 136
LINK = NetworkLink(bytes_per_second=1e9, round_trip_seconds=0.004, driver_seconds=0.001)


def slower(factor, cost=ENSEMBLE):
    return ShardCost(cost.fixed_seconds * factor, cost.row_seconds * factor)


def node(name, target=FAST, cores=1):
    return Node(id=name, target=target, cores=cores)


class Outcome(NamedTuple):
    seconds: float
    shards: list  # All that were sent.
    most_rows_in_flight: int


def play(costs, row_count, experience, *, noise=0.0, row_bytes=ROW_BYTES, may_queue=True, **options):
    """Run a call on `costs`, a list of nodes with their true costs. Check that each row counts once."""
    schedule = Schedule(row_count, row_bytes, experience, **options)
    schedule.use_nodes([each for each, _ in costs], may_queue=may_queue)
    cost_by_id = {each.id: cost for each, cost in costs}
    draw = random.Random(row_count)
    order = itertools.count()
    now = 0.0
    free_at, endings, sent, counted = {}, [], [], []
    most_rows = 0
    while not schedule.is_done:
        for shard in schedule.next_shards(now):
            now += LINK.driver_seconds + len(shard.rows) * row_bytes / LINK.bytes_per_second
            seconds = cost_by_id[shard.cpu.node.id].seconds(len(shard.rows)) * (1 + noise * draw.random())
            free_at[shard.cpu] = max(now + LINK.round_trip_seconds, free_at.get(shard.cpu, 0)) + seconds
            heapq.heappush(endings, (free_at[shard.cpu], next(order), shard, seconds))
            sent.append(shard)
        most_rows = max(most_rows, sum(len(shard.rows) for _, _, shard, _ in endings))
        now = max(now, min(endings[0][0], now + 1))  # The dispatcher looks again after a second.
        assert now < 1e4, "the call hangs"
        while endings and endings[0][0] <= now:
            _, _, shard, seconds = heapq.heappop(endings)
            experience.on(shard.cpu.node).add(len(shard.rows), seconds)
            if schedule.finish(shard, now):
                counted.append(shard.rows)
    counted.sort(key=lambda rows: rows.start)
    assert [rows.start for rows in counted] + [row_count] == [0] + [rows.stop for rows in counted]
    return Outcome(now, sent, most_rows)


def experienced(costs, **options):
    experience = Experience()
    for _ in range(3):
        play(costs, 100_000, experience, **options)
    return experience


def ideal_seconds(costs, row_count):
    return row_count / sum(each.cores / cost.row_seconds for each, cost in costs)


def test_both_costs_are_learned_despite_shards_that_were_held_up():
    history = CostHistory()
    for row_count, delay in [(512, 0.25), (512, 0), (10, 5), (8192, 0), (4096, 0.3), (20_000, 0)]:
        history.add(row_count, ENSEMBLE.seconds(row_count) + delay)
    assert history.cost == pytest.approx(ENSEMBLE)
    for _ in range(3):
        history.add(50_000, slower(2).seconds(50_000))
    assert history.cost.seconds(50_000) == pytest.approx(slower(2).seconds(50_000))


def test_a_later_call_starts_with_long_shards():
    costs = [(node("a"), ENSEMBLE), (node("b"), ENSEMBLE)]
    assert len(play(costs, 20_000, Experience()).shards[0].rows) == 512
    outcome = play(costs, 20_000, experienced(costs))
    assert sorted(shard.cpu.node.id for shard in outcome.shards) == ["a", "b"]
    assert outcome.seconds < 1.2 * ideal_seconds(costs, 20_000)


def test_shards_shorten_toward_the_end_and_so_absorb_noise():
    costs = [(node(name), ENSEMBLE) for name in "abc"]
    outcome = play(costs, 1_000_000, experienced(costs, noise=0.4), noise=0.4)
    assert len(outcome.shards[-1].rows) < len(outcome.shards[0].rows) / 3
    assert outcome.seconds < 1.1 * 1.2 * ideal_seconds(costs, 1_000_000)  # Noise adds a fifth on average.


@pytest.mark.parametrize("factor", [1.5, 3, 30, 1000])
@pytest.mark.parametrize("row_count", [100_000, 2_000_000])
def test_a_slow_kind_does_not_hold_up_the_end(factor, row_count):
    costs = [(node("old", SLOW), slower(factor)), (node("new"), ENSEMBLE)]
    assert play(costs, row_count, experienced(costs)).seconds < 1.15 * ideal_seconds(costs, row_count)


@pytest.mark.parametrize("is_experienced", [False, True])
@pytest.mark.parametrize("row_count", [0, 10, 100_000])
def test_the_shards_of_a_node_that_never_answers_are_copied(is_experienced, row_count):
    costs = [(node("stuck", cores=8), ENSEMBLE), (node("sound"), ENSEMBLE)]
    experience = experienced(costs) if is_experienced else Experience()
    costs[0] = node("stuck", cores=8), ShardCost(math.inf, 0)
    assert play(costs, row_count, experience).seconds < 3


def test_nothing_is_copied_while_nodes_keep_their_pace():
    costs = [(node("a", cores=4), ENSEMBLE), (node("old", SLOW, cores=4), slower(3))]
    shards = play(costs, 500_000, experienced(costs), noise=0.5).shards
    assert sum(len(shard.rows) for shard in shards) == 500_000


def test_a_small_call_on_a_large_cluster_uses_few_cpus():
    costs = [(node(str(name), cores=16), ENSEMBLE) for name in range(20)]
    outcome = play(costs, 20_000, experienced(costs))
    assert 5 < len(outcome.shards) < 20
    assert outcome.seconds < 0.06


def test_shards_are_bounded_in_bytes():
    costs = [(node(str(name), cores=16), ENSEMBLE) for name in range(10)]
    outcome = play(costs, 600_000, experienced(costs), row_bytes=8000)
    assert max(len(shard.rows) for shard in outcome.shards) <= 2**24 / 8000 + 1024
    assert outcome.most_rows_in_flight * 8000 <= 2**30 + 2**25


def test_only_a_long_calls_early_shards_for_the_slowest_kind_may_run_anywhere():
    costs = [(node("a"), ENSEMBLE), (node("old", SLOW), slower(3))]
    experience = experienced(costs)
    assert not any(shard.may_run_anywhere for shard in play(costs, 100_000, experience).shards)
    shards = play(costs, 2_000_000, experience).shards
    assert {shard.cpu.node.id for shard in shards if shard.may_run_anywhere} == {"old"}
    assert not any(shard.may_run_anywhere for shard in shards[-4:])


@pytest.mark.parametrize(("may_queue", "most_shards"), [(True, 6), (False, 3)])
def test_the_users_length_and_limit_hold(may_queue, most_shards):
    outcome = play([(node("", cores=3), ENSEMBLE)], 1050, Experience(), shard_rows=100, may_queue=may_queue)
    assert [len(shard.rows) for shard in outcome.shards] == [100] * 10 + [50]
    assert outcome.most_rows_in_flight == 100 * most_shards


def test_a_node_that_joins_takes_shards_of_a_running_call():
    first = node("first")
    schedule = Schedule(10**7, ROW_BYTES, experienced([(first, ENSEMBLE)]))
    schedule.use_nodes([first])
    assert len(schedule.next_shards(0)) == 2
    schedule.use_nodes([first, node("alike"), node("unlike", SLOW)])
    lengths = {shard.cpu.node.id: len(shard.rows) for shard in schedule.next_shards(0.1)}
    assert lengths.keys() == {"alike", "unlike"}
    assert lengths["unlike"] == 512 < lengths["alike"] / 100


@pytest.mark.parametrize("cost", [ENSEMBLE, ShardCost(1e-4, 2e-8), ShardCost(0.05, 1e-3)])
@pytest.mark.parametrize(("node_count", "cores"), [(1, 1), (2, 1), (2, 8), (4, 8)])
@pytest.mark.parametrize("row_count", [20_000, 1_000_000])
def test_the_plan_foretells_the_schedule(cost, node_count, cores, row_count):
    cost_by_target = {FAST: cost, SLOW: slower(3, cost)}
    nodes = [node(str(name), (FAST, SLOW)[name % 2], cores) for name in range(node_count)]
    costs = [(each, cost_by_target[each.target]) for each in nodes]
    rates = Rates(
        driver_node_id="driver",
        driver_rows_per_second=1,
        shard_costs=cost_by_target,
        local_link=None,
        remote_links=dict.fromkeys(cost_by_target, LINK),
        input_bytes=ROW_BYTES,
        result_bytes={"predict": 0},
    )
    planned = estimate(rates, Survey(tuple(nodes)), row_count, {})[-1]
    assert planned.cores == node_count * cores
    assert planned.seconds == pytest.approx(play(costs, row_count, experienced(costs)).seconds, rel=0.3)
