"""Find Linux's control groups, by which containers limit a process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def group_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup for a controller, and of its visible ancestors."""
    memberships = {}
    for controllers, group in re.findall(r"^\d+:([^:\n]*):(.*)$", read_text(root / "proc/self/cgroup"), re.M):
        if not controllers or controller in controllers.split(","):
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)

    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for top, mount_point, kind, options in re.findall(mounts, read_text(root / "proc/self/mountinfo"), re.M):
        if kind in memberships and (kind == "cgroup2" or controller in options.split(",")):
            # A container often has only its own group mounted, as the top of the tree.
            group = memberships[kind]
            top = _unescape(top)
            inner = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            for level in (inner, *inner.parents):
                yield root / _unescape(mount_point).lstrip("/") / level


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
