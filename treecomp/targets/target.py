"""The value that says which instructions code may use."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from treecomp.errors import TargetError
from treecomp.targets import detect, names
from treecomp.targets.features import Architecture, ObjectFormat

_FINGERPRINT_DIGITS = 16
_TRIPLES = {
    (Architecture.X86_64, ObjectFormat.ELF): "x86_64-unknown-linux-gnu",
    (Architecture.X86_64, ObjectFormat.MACHO): "x86_64-apple-macosx11.0.0",
    (Architecture.X86_64, ObjectFormat.COFF): "x86_64-pc-windows-msvc",
    (Architecture.AARCH64, ObjectFormat.ELF): "aarch64-unknown-linux-gnu",
    (Architecture.AARCH64, ObjectFormat.MACHO): "arm64-apple-macosx11.0.0",
    (Architecture.AARCH64, ObjectFormat.COFF): "aarch64-pc-windows-msvc",
}


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    """An architecture, an object format, and the LLVM features that code may use beyond the baseline."""

    architecture: Architecture
    object_format: ObjectFormat
    features: frozenset[str]

    @staticmethod
    def host() -> Target:
        """Return what this machine can run, capped by `TREECOMP_MAX_TARGET`."""
        return _host(os.environ.get("TREECOMP_MAX_TARGET", ""))

    @staticmethod
    def parse(name: str | Target) -> Target:
        """Read "native", a level such as "x86-64-v3", or a CPU name such as "znver2"."""
        if isinstance(name, Target):
            return name
        if not isinstance(name, str):
            raise TargetError(f"A target is a name such as 'native' or 'haswell', or a Target, not {name!r}.")
        return Target.host() if _is_native(name) else Target(*names.parse(name))

    @staticmethod
    def common(targets: Iterable[str | Target]) -> Target:
        """Return the best target that runs on every one of `targets`."""
        if isinstance(targets, str | Target):
            targets = [targets]
        parsed = [Target.parse(target) for target in targets]
        if not parsed:
            raise TargetError("Target.common needs at least one target.")
        architectures = {target.architecture.value for target in parsed}
        systems = {names.SYSTEMS[target.object_format] for target in parsed}
        for kind, found in (("architecture", architectures), ("operating system", systems)):
            if len(found) > 1:
                raise TargetError(
                    f"No code runs on both {' and '.join(sorted(found))}. "
                    f"Build one target per {kind}; one artifact can hold them all."
                )
        return replace(parsed[0], features=frozenset.intersection(*(target.features for target in parsed)))

    def runs_on(self, host: str | Target) -> bool:
        """Tell whether code built for this target can run on `host`."""
        return not shortfall(self, Target.parse(host))

    @property
    def fingerprint(self) -> str:
        """Return opaque text, equal for machines that get the same code. It may change between releases."""
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()[:_FINGERPRINT_DIGITS]

    @property
    def name(self) -> str:
        """Return a short spelling, which `parse` reads back."""
        return names.spell(names.Cpu(self.architecture, self.object_format, self.features))

    @property
    def triple(self) -> str:
        return _TRIPLES[self.architecture, self.object_format]

    def to_json(self) -> dict[str, Any]:
        return {
            "architecture": self.architecture.value,
            "object_format": self.object_format.value,
            "features": sorted(self.features),
        }

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Target:
        """Read a stored target. A later release's feature is kept, and no host runs a target with one."""
        try:
            return Target(
                Architecture(fields["architecture"]),
                ObjectFormat(fields["object_format"]),
                frozenset(fields["features"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise TargetError(f"This release cannot read the target {fields!r}. Upgrade treecomp.") from error

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Target {self.name}>"


Targets = str | Target | Iterable[str | Target]


def parse_targets(targets: Targets) -> tuple[Target, ...]:
    """Return distinct targets sorted by name, so that the order given cannot change an artifact."""
    if isinstance(targets, Iterable) and not isinstance(targets, str | bytes):
        parsed = {Target.parse(target) for target in targets}
    else:
        parsed = {Target.parse(targets)}
    if not parsed:
        raise TargetError("The list of targets is empty. Name at least one, such as 'native'.")
    if any(target.triple == _TRIPLES[Architecture.AARCH64, ObjectFormat.COFF] for target in parsed):
        raise TargetError(
            "treecomp has no code for Windows on AArch64. Use an x64 Python there, or WSL. "
            "To build for ARM servers, name their system: 'aarch64@linux'."
        )
    return tuple(sorted(parsed, key=lambda target: target.name))


def best_for(host: Target, targets: Iterable[Target]) -> Target | None:
    """Return the fastest of `targets` that runs on `host`, whatever their order."""
    return max((target for target in targets if target.runs_on(host)), key=speed_rank, default=None)


def shortfall(target: Target, host: Target) -> str:
    """Say what `target` needs and `host` lacks; nothing if it runs there."""
    if target.architecture != host.architecture:
        return f"an {target.architecture} CPU"
    if target.object_format != host.object_format:
        return names.SYSTEMS[target.object_format]
    return ", ".join(sorted(target.features - host.features))


def speed_rank(target: Target) -> tuple[bool, bool, int, list[str]]:
    """Return a sort key: vector width decides, then the count of features. Their names only break ties."""
    features = target.features
    return "avx512f" in features, "avx2" in features, len(features), sorted(features)


def _is_native(name: str) -> bool:
    return name.strip().lower() == "native"


@functools.lru_cache(maxsize=16)
def _host(cap: str) -> Target:
    """Return this machine's target under `cap`, the value of TREECOMP_MAX_TARGET."""
    host = Target(*detect.this_cpu())
    if not cap.strip() or _is_native(cap):
        return host
    try:
        ceiling = names.parse(cap)
    except TargetError as error:
        raise TargetError(f"TREECOMP_MAX_TARGET: {error}") from None
    if ceiling.architecture != host.architecture:
        return host  # One setting may reach every node of a mixed cluster.
    return replace(host, features=host.features & ceiling.features)
