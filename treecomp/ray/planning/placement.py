"""Where scoring is quickest and cheapest: estimates from measured rates. Nothing here talks to Ray.

A placement is a set of nodes that would score the rows, or else the driver alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat

from treecomp.compiler.config import WIDEST_BLOCK_ROWS
from treecomp.ray.cluster.nodes import Node, Survey, usable
from treecomp.ray.deployment.shard_costs import ShardCost
from treecomp.ray.deployment.shares import DRIVER_SECONDS_PER_SHARD, Share, share_out, with_travel
from treecomp.ray.planning.rates import NetworkLink, Rates
from treecomp.targets import Target

DRIVER = "driver"

Prices = Mapping[Target | str, float]  # Of one node for an hour, by its group's target or for `DRIVER`.


@dataclass(frozen=True, slots=True)
class Estimate:
    """The names of the fields are keys of `treecomp cluster --json`."""

    placement: str
    method: str
    cores: int | None  # None on the driver.
    seconds: float
    limit: str  # "scoring", "transfer" or "tasks".
    cost_per_million_rows: float | None


def estimate(
    rates: Rates, survey: Survey, row_count: int, prices: Prices, imagined_nodes: int | None = None
) -> list[Estimate]:
    """Estimate each method in each placement. `imagined_nodes` adds one of that many for each group."""
    placements = _placements(usable(survey.nodes), rates.driver_node_id, imagined_nodes)
    driver_nodes = [node for node in survey.nodes if node.id == rates.driver_node_id]
    driver_price = prices.get(DRIVER, _price(driver_nodes, prices) if driver_nodes else math.nan)
    estimates = []
    for method in rates.result_bytes:
        for name, nodes in placements.items():
            if name == DRIVER:
                cores = None
                seconds = row_count / rates.driver_rows_per_second
                limit = "scoring"
            else:
                cores = sum(node.cores for node in nodes)
                seconds, limit = _duration_on_nodes(rates, nodes, row_count, method)
            # The driver's machine is paid for once, whether it scores or waits.
            price = driver_price + _price([node for node in nodes if node.id != rates.driver_node_id], prices)
            cost = None if math.isnan(price) else price * seconds / 3600 * 1e6 / row_count
            estimates.append(Estimate(name, method, cores, seconds, limit, cost))
    return estimates


def _placements(survey: Survey, driver_node_id: str, imagined_nodes: int | None) -> dict[str, Sequence[Node]]:
    placements: dict[str, Sequence[Node]] = {DRIVER: []}
    for node in survey.nodes:
        if node.id == driver_node_id:
            placements["driver's node"] = [node]
    for group in survey.groups:
        placements[f"group {group.target}"] = group.nodes
    if len(survey.groups) > 1:
        placements["all nodes"] = survey.nodes
    if imagined_nodes:
        for group in survey.groups:
            imagined = replace(group.nodes[0], id="")  # Without an id, it is never the driver's node.
            placements[f"{imagined_nodes:,} nodes of {group.target}"] = [imagined] * imagined_nodes
    return placements


def _duration_on_nodes(rates: Rates, nodes: Sequence[Node], row_count: int, method: str) -> tuple[float, str]:
    """Return a call's seconds, and its limit, if the rows are shared out as a deployment would."""
    row_bytes = rates.input_bytes + rates.result_bytes[method]

    def cost_on(node: Node) -> ShardCost:
        assert node.target is not None
        link = _link_to(rates, node)
        transfer_seconds = row_bytes / link.bytes_per_second
        return with_travel(rates.shard_costs[node.target], link.round_trip_seconds, transfer_seconds)

    quickest_first = sorted(nodes, key=lambda node: cost_on(node).seconds(WIDEST_BLOCK_ROWS))

    def node_of_each_cpu() -> Iterator[Node]:
        return chain.from_iterable(repeat(node, node.cores) for node in quickest_first)

    shares = share_out(row_count, row_bytes, ((0, cost_on(node)) for node in node_of_each_cpu()))
    longest_cpu_seconds = 0.0
    transfer_seconds = 0.0
    task_seconds = 0.0
    for turn, (share, node) in enumerate(zip(shares, node_of_each_cpu(), strict=False)):
        link = _link_to(rates, node)
        cost = cost_on(node)
        queued_count, other_count = _shard_counts(share)
        cpu_seconds = turn * DRIVER_SECONDS_PER_SHARD + share.rows * cost.row_seconds
        cpu_seconds += (queued_count + other_count) * cost.fixed_seconds
        # A shard that is queued behind another travels while the CPU scores.
        shard_bytes = share.longest_shard * row_bytes
        cpu_seconds -= queued_count * (link.round_trip_seconds + shard_bytes / link.bytes_per_second)
        longest_cpu_seconds = max(longest_cpu_seconds, cpu_seconds)
        transfer_seconds += share.rows * row_bytes / link.bytes_per_second
        task_seconds += (queued_count + other_count) * link.driver_seconds

    # One driver sends everything. It is also why a CPU is left without a share.
    driver_seconds = transfer_seconds + task_seconds
    uses_every_cpu = len(shares) == sum(node.cores for node in nodes)
    if uses_every_cpu and longest_cpu_seconds >= driver_seconds:
        return longest_cpu_seconds, "scoring"
    return max(
        longest_cpu_seconds, driver_seconds
    ), "transfer" if transfer_seconds > task_seconds else "tasks"


def _shard_counts(share: Share) -> tuple[int, int]:
    """Return how many of a share's shards are queued behind another, and how many are not."""
    queued_count = max(0, math.ceil(share.rows / share.longest_shard) - 3)
    share = share._replace(rows=share.rows - queued_count * share.longest_shard)
    other_count = 0
    while share.rows > 0:
        share = share._replace(rows=share.rows - share.next_shard())
        other_count += 1
    return queued_count, other_count


def _link_to(rates: Rates, node: Node) -> NetworkLink:
    assert node.target is not None
    if node.id != rates.driver_node_id and node.target in rates.remote_links:
        return rates.remote_links[node.target]
    # Only imagined nodes can lack a measured link. Ray's cost within a node is then a lower bound.
    assert rates.local_link is not None
    return rates.local_link


def _price(nodes: Sequence[Node], prices: Prices) -> float:
    """Return what the nodes cost for an hour, or NaN unless every one has a price."""
    return sum(prices.get(node.target, math.nan) if node.target else math.nan for node in nodes)
