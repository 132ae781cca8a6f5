"""Race treecomp against the other engines, and write peers.json, peers.md and peers.svg.

The first run installs each peer and compiles the models with it, which takes long. All of that is kept.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.peers import chart, tables
from benchmarks.peers.builds import Build, kept_build, new_build
from benchmarks.peers.engines import BY_NAME, PEERS, Peer
from benchmarks.peers.environments import versions_of
from benchmarks.peers.race import run_heat
from benchmarks.peers.results import NOT_BUILT, Race
from benchmarks.processes import GIB, ProcessError
from benchmarks.targets import distinct_targets

SIZES = [1, 100, 10_000, 1_000_000]
MAIN_CAP, FURTHER_CAP = 600, 120


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    workloads.add_option(parser)
    add("-e", "--engine", action="append", choices=[*BY_NAME, "treecomp"], help="may be repeated")
    add("-t", "--target", action="append", help="may be repeated; default: native and haswell")
    add("-r", "--rows", action="append", type=int, help=f"a batch size; may be repeated; default: {SIZES}")
    add("-o", "--output", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    add("--limit", type=float, default=5, help="skip a large batch that would take longer; default: 5 s")
    add("--passes", type=int, default=2, help="engines run in turn, so each keeps its best pass; default: 2")
    add(
        "--cap", type=float, help=f"CPU seconds per compile; default: {MAIN_CAP}, further kinds {FURTHER_CAP}"
    )
    add("--memory-cap", type=float, default=6, help="GiB per compile; default: 6")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--build-only", action="store_true", help="install and compile, and time nothing")
    mode("--no-build", action="store_true", help="leave out what is not yet compiled, and say so")
    mode("--rebuild", action="store_true", help="compile again, whatever is kept")
    mode("--render", type=Path, metavar="JSON", help="write the tables and the chart of an earlier race")
    arguments = parser.parse_args()
    if min(arguments.rows or SIZES) < 1:
        parser.error("--rows takes 1 or more")
    return arguments


def _build(peer: Peer, workload: workloads.Workload, arguments: argparse.Namespace) -> Build:
    seconds = arguments.cap or (MAIN_CAP if workload in workloads.MAIN else FURTHER_CAP)
    caps = seconds, arguments.memory_cap * GIB
    try:
        versions_of(peer)
    except ProcessError as error:
        return Build(failure=str(error))
    kept = None if arguments.rebuild and peer.build else kept_build(peer, workload, caps)
    return kept or (Build(failure=NOT_BUILT) if arguments.no_build else new_build(peer, workload, caps))


def _described(peer: Peer) -> str:
    try:
        versions = [f"{package} {version}" for package, version in versions_of(peer).items()]
    except ProcessError as error:
        return str(error)
    return "; ".join([*versions, peer.settings])


def _race(arguments: argparse.Namespace) -> Race | None:
    engines = arguments.engine or [*BY_NAME, "treecomp"]
    peers = [peer for peer in PEERS if peer.name in engines]
    builds = {
        workload.name: {
            peer: _build(peer, workload, arguments)
            for peer in peers
            if workload.is_lightgbm or peer.reads_xgboost
        }
        for workload in workloads.select(arguments.workload or ["all"])
    }
    if arguments.build_only:
        return None
    labels = distinct_targets(arguments.target or ["native", "haswell"]) if "treecomp" in engines else {}
    targets = {f"treecomp ({label})": target for label, target in labels.items()}
    race = Race(
        setting=report.setting(),
        sizes=sorted(set(arguments.rows or SIZES)),
        limit_seconds=arguments.limit,
        passes=max(1, arguments.passes),
        peers={peer.name: _described(peer) for peer in peers},
        ours=dict.fromkeys(targets, "compile time is up to the first answers, on a warm kernel cache"),
    )
    for _ in range(race.passes):
        with tempfile.TemporaryDirectory() as cache:
            for name, built in builds.items():
                print(f"racing on {name}", file=sys.stderr, flush=True)
                heat = run_heat(race, workloads.BY_NAME[name], built, targets, cache)
                race.heats[name] = heat.best(race.heats.get(name, heat))
                race.save(arguments.output / "peers.json")  # An interrupted race keeps its finished heats.
    return race


def main() -> int:
    arguments = _arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    race = Race.load(arguments.render) if arguments.render else _race(arguments)
    if race is None:
        return 0
    print(text := tables.markdown(race), end="")
    (arguments.output / "peers.md").write_text(text, encoding="utf-8")
    if picture := chart.svg(race, min(race.sizes, key=lambda size: abs(size - 10_000))):
        (arguments.output / "peers.svg").write_text(picture, encoding="utf-8")
    return any(
        result.failure or result.wrong_share for heat in race.heats.values() for result in heat.ours.values()
    )


if __name__ == "__main__":
    sys.exit(main())
