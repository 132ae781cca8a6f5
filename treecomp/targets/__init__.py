"""What a CPU can run: parse, detect, compare and fingerprint targets."""

from treecomp.targets.features import Architecture, ObjectFormat
from treecomp.targets.target import Target, Targets, best_for, parse_targets, shortfall, speed_rank

__all__ = [
    "Architecture",
    "ObjectFormat",
    "Target",
    "Targets",
    "best_for",
    "parse_targets",
    "shortfall",
    "speed_rank",
]
