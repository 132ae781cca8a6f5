"""Where scoring is quickest and cheapest: estimates from measured rates. Nothing here talks to Ray.

A placement is a set of nodes that would score the rows, or else the driver alone.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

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


class _Duration(NamedTuple):
    seconds: float
    limit: str


def estimate(
    rates: Rates, survey: Survey, row_count: int, prices: Prices, imagined_nodes: int | None = None
) -> list[Estimate]:
    """Estimate each method in each placement. `imagined_nodes` adds one of that many for each group."""
    placements = _placements(usable(survey.nodes), rates.driver_node_id, imagined_nodes)
    driver_price = _driver_price(survey, rates.driver_node_id, prices)
    estimates = []
    for method in rates.result_bytes:
        for name, nodes in placements.items():
            if name == DRIVER:
                cores = None
                duration = _Duration(row_count / rates.driver_rows_per_second, "scoring")
            else:
                cores = sum(node.cores for node in nodes)
                duration = _duration_on_nodes(rates, nodes, row_count, method)
            # The driver's machine is paid for once, whether it scores or waits.
            node_prices = [_node_price(node, prices) for node in nodes if node.id != rates.driver_node_id]
            cost = _cost_per_million_rows([driver_price, *node_prices], duration.seconds, row_count)
            estimates.append(Estimate(name, method, cores, duration.seconds, duration.limit, cost))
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


def _duration_on_nodes(rates: Rates, nodes: Sequence[Node], row_count: int, method: str) -> _Duration:
    """Estimate a call. Nodes take rows in proportion to their speed, and one driver sends them all."""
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
    return _Duration(seconds, max(seconds_by_limit, key=lambda limit: seconds_by_limit[limit]))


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


def _driver_price(survey: Survey, driver_node_id: str, prices: Prices) -> float | None:
    driver_nodes = [node for node in survey.nodes if node.id == driver_node_id]
    return prices.get(DRIVER, _node_price(driver_nodes[0], prices) if driver_nodes else None)


def _node_price(node: Node, prices: Prices) -> float | None:
    return None if node.target is None else prices.get(node.target)


def _cost_per_million_rows(
    hourly_prices: Sequence[float | None], seconds: float, row_count: int
) -> float | None:
    """Return the cost, or None unless every machine has a price."""
    known_prices = [price for price in hourly_prices if price is not None]
    if len(known_prices) < len(hourly_prices):
        return None
    cost = sum(known_prices) * seconds / 3600
    return cost * 1e6 / row_count
