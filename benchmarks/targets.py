"""Which targets are worth timing on this machine."""

from collections.abc import Iterable


def distinct_targets(names: Iterable[str]) -> dict[str, str]:
    """Map a label to each target that runs here. Names that mean the same code share one label."""
    from treecomp import Target

    spellings: dict[Target, list[str]] = {}
    for name in names:
        if (target := Target.parse(name)).runs_on(Target.host()):
            spellings.setdefault(target, []).append(name)
    return {" = ".join(same): same[0] for same in spellings.values()}
