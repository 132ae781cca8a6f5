"""What a CPU can run: parse, detect, compare and fingerprint targets."""

from treecomp.targets.features import Architecture, ObjectFormat
from treecomp.targets.target import Target, best_for, shortfall

__all__ = ["Architecture", "ObjectFormat", "Target", "best_for", "shortfall"]
