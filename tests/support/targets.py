"""The targets that tests compile for."""

from treecomp import Target

_NAMED = {Target.parse(name) for name in ("native", "x86-64-v3", "x86-64-v2", "x86-64")}
TARGETS = sorted(target.name for target in _NAMED if target.runs_on(Target.host()))  # Each once.


def with_targets(names):
    """Deal the targets out over a corpus, which tests file formats. Other tests cover every target."""
    return [(name, TARGETS[index % len(TARGETS)]) for index, name in enumerate(names)]
