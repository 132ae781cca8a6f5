"""Where scoring is quickest and cheapest: estimates from measured rates. Nothing here talks to Ray.

A placement is a set of nodes that would score the rows, or else the driver alone.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from treecomp.ray.cluster.nodes import Node, Survey, usable
from treecomp.ray.deployment.shard_length import shard_length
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
    """Return a call's seconds, and its limit. One driver sends each node rows in proportion to its speed."""
    core_count = sum(node.cores for node in nodes)
    row_bytes = rates.input_bytes + rates.result_bytes[method]
    row_seconds = 1 / max(rates.core_rows_per_second.values())
    shard_count = math.ceil(row_count / shard_length(row_count, core_count, row_seconds, row_bytes))

    total_rate = sum(_node_rate(rates, node) for node in nodes)
    busy_fraction = min(1, shard_count / core_count)  # With fewer shards than cores, some cores idle.
    scoring_seconds = row_count / (total_rate * busy_fraction)

    transfer_seconds = 0.0
    task_seconds = 0.0
    round_trip_seconds = 0.0
    for node in nodes:
        link = _link_to(rates, node)
        fraction_of_rows = _node_rate(rates, node) / total_rate
        transfer_seconds += fraction_of_rows * row_count * row_bytes / link.bytes_per_second
        task_seconds += fraction_of_rows * shard_count * link.driver_seconds
        round_trip_seconds += fraction_of_rows * link.round_trip_seconds

    seconds = round_trip_seconds + max(scoring_seconds, transfer_seconds + task_seconds)
    seconds_by_limit = {"scoring": scoring_seconds, "transfer": transfer_seconds, "tasks": task_seconds}
    return seconds, max(seconds_by_limit, key=lambda limit: seconds_by_limit[limit])


def _node_rate(rates: Rates, node: Node) -> float:
    """Return the rows that a node scores in a second."""
    assert node.target is not None
    return node.cores * rates.core_rows_per_second[node.target]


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
