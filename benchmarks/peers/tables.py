"""A race as Markdown."""

import textwrap
from collections.abc import Callable, Iterator

from benchmarks.peers.measure import CHECKED_ROWS, LARGEST_INPUT, TOLERANCE
from benchmarks.peers.results import NOT_BUILT, Heat, Race, Result
from benchmarks.processes import GIB
from benchmarks.report import duration, mean_times, megabytes, number, table, times
from benchmarks.workloads import FURTHER, MAIN


def markdown(race: Race) -> str:
    return "\n\n".join(_blocks(race)) + "\n"


def _blocks(race: Race) -> Iterator[str]:
    yield race.setting
    yield "\n".join(f"- **{name}**: {settings}" for name, settings in (race.peers | race.ours).items())
    yield (
        f"One thread, final predictions, each engine's best of {race.passes} passes. "
        f"Each engine is checked against the trainer on {CHECKED_ROWS:,} rows, to within {TOLERANCE:g}. "
        "YDF scores a model of its own, of the same shape. "
        "A time in brackets comes with wrong answers, and does not count. The lead "
        "is over the fastest correct peer, which is in bold. A dash: the engine does not read this format. "
        f"Not run: a call would take over {race.limit_seconds:g} s, "
        f"or the input over {LARGEST_INPUT // GIB} GiB."
    )
    for size in race.sizes:
        yield f"### Batches of {size:,}: nanoseconds per row"
        yield _speeds(race, size)
    yield "### Compiling: CPU time and peak memory, child processes included"
    yield _compiling(race)
    yield f"### Peak memory to import, load and predict {CHECKED_ROWS:,} rows, beyond NumPy and the rows"
    yield _per_engine(race, lambda result: megabytes(result.predict_peak_bytes or 0))
    if faults := list(_faults(race)):
        yield "### Failures and wrong answers"
        yield "\n".join(faults)


def _cell(result: Result | None, show: Callable[[Result], str]) -> str:
    if result is None:
        return "-"
    if result.failure:
        return NOT_BUILT if result.failure == NOT_BUILT else "failed"
    return show(result)


def _speeds(race: Race, size: int) -> str:
    reads = any(str(size) in heat.reading_seconds for heat in race.heats.values())
    header = ["workload", *race.peers, *race.ours, *["reading the input"] * reads]
    lines = []
    for group, workloads in (("main", MAIN), ("further", FURTHER)):
        heats = {each.name: race.heats[each.name] for each in workloads if each.name in race.heats}
        for name, heat in heats.items():
            speeds = [_speed(heat, engine, size) for engine in (*race.peers, *race.ours)]
            reading = [_per_row(heat.reading_seconds.get(str(size)), size)] * reads
            leads = [_lead([heat], engine, size) for engine in race.ours]
            lines.append([name, *speeds, *reading, *leads])
        if heats and race.ours:
            means = [_lead(list(heats.values()), engine, size) for engine in race.ours]
            lines.append([f"geometric mean, {group}", *[""] * (len(header) - 1), *means])
    return table([*header, *(f"lead of {engine}" for engine in race.ours)], lines)


def _per_row(seconds: float | None, size: int) -> str:
    return number(seconds / size * 1e9) if seconds else "not run"


def _speed(heat: Heat, engine: str, size: int) -> str:
    def show(result: Result) -> str:
        seconds = result.seconds.get(str(size))
        text = _per_row(seconds, size)
        if seconds and result.wrong_share:
            return f"({text})"
        return f"**{text}**" if heat.fastest_peer(size) == (engine, seconds) else text

    return _cell(heat.results.get(engine), show)


def _lead(heats: list[Heat], engine: str, size: int) -> str:
    leads = [lead for heat in heats if (lead := heat.lead(engine, size))]
    if not leads:
        return ""
    bound = "" if all(heat.is_complete for heat in heats) else "at most "
    return bound + mean_times(leads) + (f" ({len(leads)} of {len(heats)})" if len(leads) < len(heats) else "")


def _per_engine(race: Race, show: Callable[[Result], str]) -> str:
    engines = [*race.peers, *race.ours]
    lines = [
        [name, *(_cell(heat.results.get(engine), show) for engine in engines)]
        for name, heat in race.heats.items()
    ]
    return table(["workload", *engines], lines)


def _compiling(race: Race) -> str:
    def show(result: Result) -> str:
        if result.compile_cpu_seconds is None:
            return "none"
        return f"{duration(result.compile_cpu_seconds)}, {megabytes(result.compile_peak_bytes or 0)}"

    ratios = {}
    for name, heat in race.heats.items():
        theirs, ours = heat.peers.get("lleaves"), next(iter(heat.ours.values()), None)
        if theirs and ours and theirs.compile_cpu_seconds and ours.compile_cpu_seconds:
            ratios[name] = theirs.compile_cpu_seconds / ours.compile_cpu_seconds
    if not ratios:
        return _per_engine(race, show)
    each = ", ".join(f"{name} {times(ratio)}" for name, ratio in ratios.items())
    mean = mean_times(list(ratios.values()))
    return f"{_per_engine(race, show)}\n\nFaster than lleaves by a geometric mean of {mean}: {each}."


def _faults(race: Race) -> Iterator[str]:
    for name, heat in race.heats.items():
        for engine, result in heat.results.items():
            if result.failure and result.failure != NOT_BUILT:
                yield f"- {engine} on {name}: {textwrap.shorten(result.failure, 140)}"
            elif result.wrong_share:
                yield f"- {engine} on {name}: {result.wrong_share:.2%} of rows are wrong"
