"""`treecomp cluster`: the nodes of a Ray cluster, and where on it a model is best scored."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from treecomp.cli.options import AsJson
from treecomp.cli.printing import Facts, table
from treecomp.errors import InputError
from treecomp.loading import open_path
from treecomp.targets import Target

if TYPE_CHECKING:
    from treecomp.ray.cluster.nodes import Survey
    from treecomp.ray.planning.placement import Estimate, Prices
    from treecomp.ray.planning.rates import Rates

_DEFAULT_ROWS = 1_000_000
_LOCAL_LINK = "within the driver's node"


def command(
    plan: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Estimate each placement of a model, a folder or an artifact."),
    ] = None,
    rows: Annotated[
        int | None, typer.Option(min=1, help="The rows of one call, for --plan. Default: a million.")
    ] = None,
    price: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GROUP=PER_HOUR", help="The price of a group's node, or of `driver`. Repeatable."
        ),
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(min=1, max=100_000, help="Also estimate for this many nodes of each group.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only nodes with this label. Repeatable.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for a node's answer.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Show the nodes of the Ray cluster at RAY_ADDRESS, of the one running here, or of a new local one."""
    if plan is None and (rows or price or nodes):
        raise InputError("--rows, --price and --nodes belong to a plan. Add --plan MODEL.")
    labels = _parse_pairs(label, "--label", "KEY=VALUE")
    price_texts = _parse_pairs(price, "--price", "GROUP=PER_HOUR")
    prices_by_name = {name: _parse_price(text) for name, text in price_texts.items()}

    from treecomp.ray.cluster.connection import connect
    from treecomp.ray.cluster.nodes import survey as take_survey
    from treecomp.ray.planning.placement import estimate
    from treecomp.ray.planning.rates import measure

    model = None if plan is None else open_path(plan)
    connect(log_to_driver=False, logging_level=logging.ERROR)  # Workers' logs would mix with the output.
    survey = take_survey(labels=labels, timeout=timeout)
    report = _survey_json(survey)
    if model is not None:
        prices = _prices_by_target(prices_by_name, survey)
        rates = measure(model, survey, timeout)
        rows = rows or _DEFAULT_ROWS
        report["plan"] = _plan_json(rows, rates, estimate(rates, survey, rows, prices, nodes))

    if as_json:
        print(json.dumps(report, indent=2))
        return
    paragraphs = list(_survey_text(report))
    if "plan" in report:
        paragraphs += _plan_text(report["plan"])
    print("\n\n".join(paragraphs))


def _parse_pairs(texts: list[str] | None, option: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, equals_sign, value = text.partition("=")
        if not (key and equals_sign):
            raise InputError(f"{option} takes {form}, not {text!r}.")
        if key in pairs and pairs[key] != value:
            raise InputError(f"{option} gives {key} two values. Give one.")
        pairs[key] = value
    return pairs


def _parse_price(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"--price takes an amount an hour, such as 0.17, not {text!r}.")


def _prices_by_target(prices_by_name: dict[str, float], survey: Survey) -> Prices:
    from treecomp.ray.planning.placement import DRIVER

    priced_by_name: dict[str, Target | str] = {DRIVER: DRIVER}
    for target in survey.targets:
        priced_by_name[target.name] = target
        priced_by_name[target.fingerprint] = target
    for name in prices_by_name:
        if name not in priced_by_name:
            known = ", ".join([DRIVER, *map(str, survey.targets)])
            raise InputError(f"--price: no group is called {name!r}. Use a fingerprint, or one of {known}.")
    return {priced_by_name[name]: price for name, price in prices_by_name.items()}


def _survey_json(survey: Survey) -> Facts:
    return {
        "nodes": [
            asdict(node) | {"target": node.target.name if node.target else None} for node in survey.nodes
        ],
        "groups": [
            {
                "target": group.target.name,
                "fingerprint": group.target.fingerprint,
                "cores": group.cores,
                "nodes": [node.id for node in group.nodes],
            }
            for group in survey.groups
        ],
        "common": [target.name for target in survey.common],
    }


def _plan_json(row_count: int, rates: Rates, estimates: list[Estimate]) -> Facts:
    links = {}
    if rates.local_link is not None:
        links[_LOCAL_LINK] = rates.local_link
    for target, link in rates.remote_links.items():
        links[f"to another node, of {target}"] = link
    costs = rates.shard_costs.items()
    return {
        "rows": row_count,
        "driver_rows_per_second": rates.driver_rows_per_second,
        "core_rows_per_second": {target.name: 1 / cost.row_seconds for target, cost in costs},
        "core_seconds_per_shard": {target.name: cost.fixed_seconds for target, cost in costs},
        "links": {name: link._asdict() for name, link in links.items()},
        "input_bytes": rates.input_bytes,
        "result_bytes": rates.result_bytes,
        "estimates": list(map(asdict, estimates)),
    }


def _survey_text(report: Facts) -> Iterator[str]:
    fields = ("address", "cpu", "system", "target", "cores", "version")
    yield table(
        ("node", "address", "cpu", "system", "target", "cores", "treecomp", "note"),
        [(node["id"][:8], *(node[field] for field in fields), _note(node)) for node in report["nodes"]],
    )
    if not report["groups"]:
        return
    yield table(
        ("group", "fingerprint", "nodes", "cores"),
        [
            (group["target"], group["fingerprint"], len(group["nodes"]), group["cores"])
            for group in report["groups"]
        ],
    )
    yield f"Lowest common target: {', '.join(report['common'])}"


def _note(node: Facts) -> str:
    if node["problem"]:
        return str(node["problem"])
    if node["cores"] == 0:
        return "no CPUs for tasks"
    return "busy" if node["busy"] else ""


def _plan_text(plan: Facts) -> Iterator[str]:
    yield _rates_table(plan)
    for method, result_bytes in plan["result_bytes"].items():
        estimates = [estimate for estimate in plan["estimates"] if estimate["method"] == method]
        # Rounded, so that a tie goes to the placement that is listed first.
        quickest = min(estimates, key=lambda estimate: round(estimate["seconds"], 9))
        yield (
            f"Estimates for {method} on {plan['rows']:,} rows, of {plan['input_bytes']:,} bytes in "
            f"and {result_bytes:,} out:\n"
            f"{_estimates_table(estimates, plan['rows'])}\n"
            f"Quickest: {quickest['placement']}."
        )
    if any(estimate["cost_per_million_rows"] is None for estimate in plan["estimates"]):
        yield "A cost needs a --price for each group that takes part, and for the driver or its group."
    if list(plan["links"]) == [_LOCAL_LINK]:
        yield "Only the driver's node can score, so no network was measured."


def _rates_table(plan: Facts) -> str:
    rows = [("scoring on the driver, all threads", f"{plan['driver_rows_per_second']:,.0f} rows/s")]
    for target, rate in plan["core_rows_per_second"].items():
        milliseconds = plan["core_seconds_per_shard"][target] * 1e3
        rows.append(
            (f"scoring on one core of {target}", f"{rate:,.0f} rows/s, and {milliseconds:.1f} ms a shard")
        )
    for name, link in plan["links"].items():
        megabytes_per_second = link["bytes_per_second"] / 1e6
        milliseconds = link["round_trip_seconds"] * 1e3
        rows.append(
            (f"transfer {name}", f"{megabytes_per_second:,.0f} MB/s, and {milliseconds:.1f} ms a task")
        )
    return table(("measured", "rate"), rows)


def _estimates_table(estimates: Iterable[Facts], row_count: int) -> str:
    rows = []
    for estimate in estimates:
        seconds = estimate["seconds"]
        cost = estimate["cost_per_million_rows"]
        rows.append(
            (
                estimate["placement"],
                estimate["cores"],
                f"{seconds:,.3f} s",
                f"{seconds * 1e6 / row_count:,.3f} s",
                None if cost is None else f"{cost:.3g}",
                estimate["limit"],
            )
        )
    return table(("placement", "cores", "time", "per million rows", "cost per million", "limited by"), rows)
