"""`predict_mean` of a thousand models beside an earlier commit, and the wait for their first answer."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fleets import FLIGHTS, HEAVY, SKEWED, Fleet
from benchmarks.races import CHECKOUT, checked_out, race, started
from benchmarks.report import duration, number, table, times
from benchmarks.suites import Options

SIZES = (1, 8, 16, 32, 100, 1000, 10_000)
SECONDS_PER_SIZE = 3
FLEETS = {"flights": FLIGHTS, "30 lognormal columns": SKEWED, "those columns squared": HEAVY}


def run(options: Options) -> Iterator[str]:
    members = options.models or 1000
    with checked_out(options.commit) as earlier:
        lines = [[name, *_race(fleet, members, earlier, options.target)] for name, fleet in FLEETS.items()]
    yield (
        f"{members:,} models, target {options.target}: the speed-up of `predict_mean` over commit "
        f"{options.commit} at each number of rows, on one thread. Raw scores are equal. The first answer is "
        "from the files, on an empty cache and all cores."
    )
    sizes = [f"{size:,}" for size in SIZES]
    yield table(["members", *sizes, "ns a row and member", "first answer", "before"], lines)


def _race(fleet: Fleet, members: int, earlier: Path, target: str) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "members")
        folder.mkdir()
        for path in fleet.files(members):
            (folder / path.name).symlink_to(path)
        cores = str(len(os.sched_getaffinity(0)))
        settings = {"TREECOMP_CACHE_DIR": f"{scratch}/cache", "TREECOMP_NUM_THREADS": cores}
        with (
            started(earlier, folder, fleet.rows_file(), target, settings) as old,
            started(CHECKOUT, folder, fleet.rows_file(), target, settings) as new,
        ):
            races = [race(old, new, size, fleet.name, SECONDS_PER_SIZE) for size in SIZES]
    seconds, ratios = zip(*races, strict=True)
    first_answers = [duration(each.seconds_to_first_answer) for each in (new, old)]
    return [*map(times, ratios), number(seconds[-1] / SIZES[-1] / members * 1e9), *first_answers]
