"""Build each peer's model once, under caps, and remember the outcome, good or bad."""

import hashlib
import importlib
import json
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.peers.engines import BY_NAME, Peer
from benchmarks.peers.environments import python_of, versions_of
from benchmarks.processes import CapError, ProcessError, cpu_seconds, in_fresh_process, peak_bytes
from benchmarks.report import cpu_name
from benchmarks.workloads import FOLDER, Workload

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Build:
    cpu_seconds: float | None = None
    peak_bytes: int | None = None
    failure: str | None = None
    caps_hit: tuple[float, float] | None = None  # The caps on time and memory, if one of them stopped it.


def folder_of(peer: Peer, workload: Workload) -> Path:
    return FOLDER / "peers" / "builds" / workload.name / peer.name


def kept_build(peer: Peer, workload: Workload, caps: tuple[float, float]) -> Build | None:
    """Return the remembered outcome, unless its inputs have changed or a higher cap gives it a new chance."""
    if peer.build is None:
        return Build()
    record = folder_of(peer, workload) / "build.json"
    fields = json.loads(record.read_text()) if record.exists() else {}
    if fields.pop("inputs", None) != _inputs(peer, workload):
        return None
    build = Build(**fields)
    raised = build.caps_hit and any(now > then for now, then in zip(caps, build.caps_hit, strict=True))
    return None if raised else build


def new_build(peer: Peer, workload: Workload, caps: tuple[float, float]) -> Build:
    folder, inputs = folder_of(peer, workload), _inputs(peer, workload)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    files = (workload.model_file(), workload.rows_file(), folder)
    print(f"building {workload.name} with {peer.name}", file=sys.stderr, flush=True)
    try:
        cost = in_fresh_process(
            timed_build,
            peer.name,
            *files,
            python=python_of(peer),
            environment=ONE_THREAD,
            cpu_cap=caps[0],
            memory_cap=caps[1],
        )
        build = Build(*cost)
    except ProcessError as error:
        build = Build(failure=str(error), caps_hit=caps if isinstance(error, CapError) else None)
    print(f"  {build.failure or f'{build.cpu_seconds:.1f} s of CPU time'}", file=sys.stderr, flush=True)
    partial = folder / "build.partial"
    partial.write_text(json.dumps({"inputs": inputs, **asdict(build)}))
    partial.replace(folder / "build.json")
    return build


def _inputs(peer: Peer, workload: Workload) -> list[object]:
    digest = hashlib.sha256(workload.model_file().read_bytes()).hexdigest()
    return [digest, peer.settings, versions_of(peer), cpu_name()]


def timed_build(name: str, model: str, rows: str, folder: str) -> tuple[float, int]:
    peer = BY_NAME[name]
    assert peer.build is not None
    for module in peer.modules:
        importlib.import_module(module)
    sample = np.load(rows, mmap_mode="r")[-10_000:]
    start = cpu_seconds()
    peer.build(Path(model), Path(folder), sample)
    return cpu_seconds() - start, peak_bytes()
