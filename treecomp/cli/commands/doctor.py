"""`treecomp doctor`: what treecomp finds on this machine, and why it may be slower than elsewhere."""

import json
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import treecomp
from treecomp.cache import folder as files
from treecomp.cache.disk import Cache
from treecomp.cache.sizes import format_size
from treecomp.cli.options import AsJson
from treecomp.cli.printing import Facts, outdated_advice
from treecomp.errors import FileError, TreecompError
from treecomp.portable import members_of
from treecomp.process.cpus import cgroup_throttling, cpu_limits, thread_count
from treecomp.runtime.executable import require_executable_memory
from treecomp.runtime.linking import linker_in_use
from treecomp.targets import Target, best_for, detect, shortfall


def command(
    artifacts: Annotated[
        list[Path] | None, typer.Argument(help="Artifacts to check against this CPU.", show_default=False)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show this machine's CPU, target, threads and cache, and whether artifacts run here."""
    host = Target.host()
    error = _executable_memory_error()
    report: Facts = {
        "versions": _versions(),
        "cpu": _cpu(host),
        "target": {"name": host.name, "fingerprint": host.fingerprint, **host.to_json()},
        "linker": linker_in_use(),
        "threads": _threads(),
        "cache": _cache(),
        "artifacts": [_artifact(path, host, can_execute=not error) for path in artifacts or []],
        "error": error,
    }
    report["advice"] = list(advice(report))
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        for label, text in _lines(report):
            print(f"{label:<12} {text}")
    if error:
        raise TreecompError(error)
    if any(artifact["error"] for artifact in report["artifacts"]):
        raise typer.Exit(1)


def _executable_memory_error() -> str | None:
    try:
        require_executable_memory()
    except TreecompError as error:
        return str(error)
    return None


def _versions() -> Facts:
    import llvmlite.binding

    return {
        "treecomp": treecomp.__version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "llvmlite": llvmlite.__version__,
        "LLVM": ".".join(map(str, llvmlite.binding.llvm_version_info)),
    }


def _cpu(host: Target) -> Facts:
    import cpuinfo

    return {
        "brand": cpuinfo.get_cpu_info().get("brand_raw") or platform.machine(),
        "visible_cores": os.cpu_count(),
        "masked_by_machine": sorted(detect.masked_features()),
        "masked_by_setting": sorted(detect.this_cpu().features - host.features),
    }


def _threads() -> Facts:
    limits = cpu_limits()
    is_set_by_variable = os.environ.get("TREECOMP_NUM_THREADS", "").strip() not in ("", "-1")
    throttling = cgroup_throttling()
    return {
        "count": thread_count(None),
        "set_by": "TREECOMP_NUM_THREADS" if is_set_by_variable else min(limits, key=limits.__getitem__),
        "limits": limits,
        "throttling": throttling._asdict() if throttling else None,
    }


def _cache() -> Facts:
    cache = Cache.open(True)
    entries: list[files.CacheFile] = []
    problem = cache.distrust()
    if cache.folder is None:
        problem = "there is no home folder"
    else:
        if not _can_write(cache.folder):
            problem = problem or "the folder cannot be written"
        try:
            entries = files.entries(cache.folder)
        except FileError:
            problem = problem or "the folder cannot be read"
    return {
        "folder": str(cache.folder) if cache.folder else None,
        "entries": len(entries),
        "bytes": sum(entry.size for entry in entries),
        "max_bytes": cache.max_size,
        "problem": problem,
    }


def _can_write(folder: Path) -> bool:
    """Return whether the folder can be written or, if it does not exist yet, made."""
    nearest_existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK)


def _artifact(path: Path, host: Target, *, can_execute: bool) -> Facts:
    targets: tuple[Target, ...] = ()
    is_outdated = False
    problem = None if can_execute else f"{path} cannot run here, without executable memory"
    try:
        members = members_of(treecomp.load(path, cache=False))
        targets = members.targets
        is_outdated = members.is_outdated
    except TreecompError as error:
        problem = str(error)
    best = None if problem else best_for(host, targets)
    return {
        "path": str(path),
        "runs_here": best is not None,
        "uses": best.name if best else None,
        "targets": [{"name": target.name, "needs": shortfall(target, host) or None} for target in targets],
        "outdated": is_outdated,
        "error": problem,
    }


def advice(report: Facts) -> Iterator[str]:
    """Yield each thing that costs speed here, with its remedy."""
    yield from _cpu_advice(report["cpu"])
    yield from _thread_advice(report["threads"], report["cpu"]["visible_cores"] or 0)
    if problem := report["cache"]["problem"]:
        yield f"New code is not cached, because {problem}. Set TREECOMP_CACHE_DIR to another folder."
    for artifact in report["artifacts"]:
        if artifact["outdated"]:
            yield outdated_advice(artifact["path"])


def _cpu_advice(cpu: Facts) -> Iterator[str]:
    if masked := ", ".join(cpu["masked_by_machine"]):
        yield (
            f"CPUs of this model usually have {masked}, and this one does not offer them. "
            "If it is a virtual machine, ask for the host's CPU type."
        )
    if masked := ", ".join(cpu["masked_by_setting"]):
        yield f"TREECOMP_MAX_TARGET hides {masked}. Unset it to use all that this CPU has."


def _thread_advice(threads: Facts, visible_cores: int) -> Iterator[str]:
    count = threads["count"]
    if count < visible_cores:
        yield (
            f"{visible_cores} cores are visible, but {threads['set_by']} allows {count}. "
            "Raise that limit to predict large batches faster."
        )
    quota = threads["limits"].get("cgroup quota")
    if quota is not None and count > max(1, quota):
        yield f"{count} threads exceed the quota of {quota:g} CPUs. Unset TREECOMP_NUM_THREADS."
    throttling = threads["throttling"]
    if throttling and throttling["throttled_periods"]:
        yield (
            f"The cgroup quota has stopped this container in {throttling['throttled_periods']:,} of "
            f"{throttling['periods']:,} periods, for {throttling['seconds']:,.1f} s in all. "
            "Raise its CPU limit, or run less in it."
        )


def _lines(report: Facts) -> Iterator[tuple[str, str]]:
    """Yield the label and text of each line of the report."""
    target = report["target"]
    threads = report["threads"]
    cache = report["cache"]
    yield "Versions", ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    yield "CPU", f"{report['cpu']['brand']}, {report['cpu']['visible_cores']} cores visible"
    yield "Features", " ".join(target["features"]) or "baseline only"
    yield "Target", target["name"]
    yield "Fingerprint", target["fingerprint"]
    yield "Linker", report["linker"]
    yield "Threads", f"{threads['count']}, set by {threads['set_by']}"
    yield "CPU limits", ", ".join(f"{name} {cpus:g}" for name, cpus in threads["limits"].items())
    size = f"{format_size(cache['bytes'])} of {format_size(cache['max_bytes'])}"
    yield "Cache", f"{cache['folder']}: {size} used, entries: {cache['entries']:,}"
    for artifact in report["artifacts"]:
        yield "Artifact", _artifact_status(artifact)
        for stored_target in artifact["targets"]:
            status = f"needs {stored_target['needs']}" if stored_target["needs"] else "compatible"
            yield "", f"  {stored_target['name']}: {status}"
    for text in report["advice"]:
        yield "Advice", text


def _artifact_status(artifact: Facts) -> str:
    if artifact["error"]:
        return str(artifact["error"])
    if artifact["runs_here"]:
        return f"{artifact['path']} runs here, with its code for {artifact['uses']}"
    return f"{artifact['path']} has no code for this CPU; it compiles at first use, unless jit=False"
