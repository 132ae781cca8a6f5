"""What a race found, as it is written to JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

NOT_BUILT = "not built"  # In place of a failure, for a peer that has not had its chance.


@dataclass(frozen=True, kw_only=True)
class Result:
    """One engine on one workload."""

    failure: str | None = None
    wrong_share: float = 0.0  # Of the rows checked.
    compile_cpu_seconds: float | None = None
    compile_peak_bytes: int | None = None
    predict_peak_bytes: int | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # Per call, by batch size; absent if not run.

    def best(self, other: Result) -> Result:
        """The better times of two passes. A failure or a wrong answer in either one stands."""
        compiles = [
            each for each in (self.compile_cpu_seconds, other.compile_cpu_seconds) if each is not None
        ]
        return replace(
            self,
            failure=self.failure or other.failure,
            wrong_share=max(self.wrong_share, other.wrong_share),
            compile_cpu_seconds=min(compiles, default=None),
            seconds=_least(self.seconds, other.seconds),
        )


def _least(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return first | {size: min(seconds, first.get(size, seconds)) for size, seconds in second.items()}


@dataclass(frozen=True, kw_only=True)
class Heat:
    """All engines on one workload. An engine that does not read the model's format has no entry."""

    peers: dict[str, Result]
    ours: dict[str, Result]
    reading_seconds: dict[str, float]

    @property
    def results(self) -> dict[str, Result]:
        return self.peers | self.ours

    @property
    def is_complete(self) -> bool:
        return all(result.failure != NOT_BUILT for result in self.peers.values())

    def best(self, other: Heat) -> Heat:
        return Heat(
            peers={name: result.best(other.peers[name]) for name, result in self.peers.items()},
            ours={name: result.best(other.ours[name]) for name, result in self.ours.items()},
            reading_seconds=_least(self.reading_seconds, other.reading_seconds),
        )

    def fastest_peer(self, size: int) -> tuple[str, float] | None:
        """The name and seconds of the fastest peer with no wrong answer."""
        entries = [(name, seconds) for name in self.peers if (seconds := self.right_seconds(name, size))]
        return min(entries, key=lambda entry: entry[1], default=None)

    def right_seconds(self, engine: str, size: int) -> float | None:
        result = self.results.get(engine)
        return result.seconds.get(str(size)) if result and not result.wrong_share else None

    def lead(self, engine: str, size: int) -> float | None:
        peer, seconds = self.fastest_peer(size), self.right_seconds(engine, size)
        return peer[1] / seconds if peer and seconds else None


@dataclass(frozen=True, kw_only=True)
class Race:
    setting: str
    sizes: list[int]
    limit_seconds: float
    passes: int
    peers: dict[str, str]  # Each engine's versions and settings.
    ours: dict[str, str]
    heats: dict[str, Heat] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Race:
        fields = json.loads(path.read_text())
        for heat in fields["heats"].values():
            for side in ("peers", "ours"):
                heat[side] = {engine: Result(**result) for engine, result in heat[side].items()}
        return cls(**fields | {"heats": {name: Heat(**heat) for name, heat in fields["heats"].items()}})
