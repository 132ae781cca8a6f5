"""`treecomp cluster`: the nodes of a Ray cluster, and where on it a model is best scored."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from treecomp.errors import InputError
from treecomp.targets import Target

if TYPE_CHECKING:
    from treecomp.ray.nodes import Survey

Facts = dict[str, Any]

_ROWS = 1_000_000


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
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the nodes of the Ray cluster at RAY_ADDRESS, of the one running here, or of a new local one."""
    if plan is None and (rows or price or nodes):
        raise InputError("--rows, --price and --nodes belong to a plan. Add --plan MODEL.")
    labels = _pairs(label, "--label", "KEY=VALUE")
    amounts = {group: _amount(text) for group, text in _pairs(price, "--price", "GROUP=PER_HOUR").items()}

    from treecomp.cli.opening import open_model
    from treecomp.ray import survey
    from treecomp.ray.cluster import connect

    model = plan and open_model(plan)
    connect(log_to_driver=False, logging_level=logging.ERROR)  # Workers' logs would mix with the output.
    found = survey(labels=labels, timeout=timeout)
    report = _describe(found)
    if model is not None:
        report["plan"] = _plan(model, found, rows or _ROWS, _prices(amounts, found), nodes, timeout)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print(*_survey_text(report), *(_plan_text(report["plan"]) if plan else ()), sep="\n\n")


def _pairs(texts: list[str] | None, option: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, sign, value = text.partition("=")
        if not (key and sign):
            raise InputError(f"{option} takes {form}, not {text!r}.")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"{option} gives {key} two values. Give one.")
    return pairs


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"--price takes an amount an hour, such as 0.17, not {text!r}.")


def _prices(amounts: dict[str, float], found: Survey) -> dict[Target | str, float]:
    groups: dict[str, Target | str] = {"driver": "driver"}
    groups |= {name: target for target in found.targets for name in (target.name, target.fingerprint)}
    if unknown := [name for name in amounts if name not in groups]:
        names = ", ".join(["driver", *map(str, found.targets)])
        raise InputError(f"--price: no group is called {unknown[0]!r}. Use a fingerprint, or one of {names}.")
    return {groups[name]: amount for name, amount in amounts.items()}


def _describe(found: Survey) -> Facts:
    return {
        "nodes": [asdict(node) | {"target": node.target and node.target.name} for node in found.nodes],
        "groups": [
            {
                "target": group.target.name,
                "fingerprint": group.target.fingerprint,
                "cores": group.cores,
                "nodes": [node.id for node in group.nodes],
            }
            for group in found.groups
        ],
        "common": [target.name for target in found.common],
    }


def _plan(
    model: Any, found: Survey, rows: int, prices: dict[Target | str, float], nodes: int | None, timeout: float
) -> Facts:
    from treecomp.ray.placement import estimate, measure

    rates = measure(model, found, timeout)
    links = {"within the driver's node": rates.within}
    links |= {f"to another node, of {target}": link for target, link in rates.between.items()}
    return {
        "rows": rows,
        "driver_rows_per_second": rates.driver,
        "core_rows_per_second": {target.name: rate for target, rate in rates.cores.items()},
        "links": {name: link._asdict() for name, link in links.items() if link},
        "input_bytes": rates.input_bytes,
        "result_bytes": rates.result_bytes,
        "estimates": [asdict(each) for each in estimate(rates, found, rows, prices, nodes)],
    }


def _survey_text(report: Facts) -> Iterable[str]:
    def note(node: Facts) -> str:
        return node["problem"] or ("no CPUs for tasks" if not node["cores"] else "busy" * node["busy"])

    fields = ("address", "cpu", "system", "target", "cores", "version")
    yield _table(
        ("node", *fields[:-1], "treecomp", "note"),
        [(node["id"][:8], *(node[field] for field in fields), note(node)) for node in report["nodes"]],
    )
    if not report["groups"]:
        return
    yield _table(
        ("group", "fingerprint", "nodes", "cores"),
        [
            (each["target"], each["fingerprint"], len(each["nodes"]), each["cores"])
            for each in report["groups"]
        ],
    )
    yield f"Lowest common target: {', '.join(report['common'])}"


def _plan_text(plan: Facts) -> Iterable[str]:
    rates = {"the driver, all threads": plan["driver_rows_per_second"]}
    rates |= {f"one core of {name}": rate for name, rate in plan["core_rows_per_second"].items()}
    measured = [(f"scoring on {name}", f"{rate:,.0f} rows/s") for name, rate in rates.items()]
    for name, link in plan["links"].items():
        speed, delay = link["bytes_per_second"] / 1e6, link["round_trip_seconds"] * 1e3
        measured.append((f"transfer {name}", f"{speed:,.0f} MB/s, and {delay:.1f} ms a task"))
    yield _table(("measured", "rate"), measured)

    def line(each: Facts) -> tuple[object, ...]:
        times = (f"{each['seconds'] * share:,.3f} s" for share in (1, 1e6 / plan["rows"]))
        cost = None if (amount := each["cost_per_million_rows"]) is None else f"{amount:.3g}"
        return each["placement"], each["cores"], *times, cost, each["limit"]

    for method, size in plan["result_bytes"].items():
        estimates = [each for each in plan["estimates"] if each["method"] == method]
        header = ("placement", "cores", "time", "per million rows", "cost per million", "limited by")
        yield (
            f"Estimates for {method} on {plan['rows']:,} rows, of {plan['input_bytes']:,} bytes in "
            f"and {size:,} out:\n{_table(header, list(map(line, estimates)))}\n"
            f"Quickest: {min(estimates, key=lambda each: each['seconds'])['placement']}."
        )
    if any(each["cost_per_million_rows"] is None for each in plan["estimates"]):
        yield "A cost needs a --price for each group that takes part, and for the driver or its group."
    if not any(name.startswith("to another") for name in plan["links"]):
        yield "Only the driver's node can score, so no network was measured."


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
