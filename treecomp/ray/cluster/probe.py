"""The task that asks a node what it can run.

The node may have another release of treecomp, or none. So the task sends only plain data, and asks first for
what every release has. If a step fails, the answer has the facts found so far, and the error as "fault".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def make_probe() -> Callable[[], dict[str, Any]]:
    # A nested function is pickled by value, so the node needs no copy of this module.
    def probe() -> dict[str, Any]:
        import platform

        facts: dict[str, Any] = {"cpu": platform.machine(), "system": platform.system()}
        try:
            import treecomp

            facts["version"] = treecomp.__version__
            facts["target"] = treecomp.Target.host().to_json()

            import llvmlite.binding

            facts["cpu"] = llvmlite.binding.get_host_cpu_name()

            # Last, because they are private: another release may have them elsewhere.
            from treecomp.process.cpus import cpu_limits
            from treecomp.runtime.executable import require_executable_memory

            limits = cpu_limits()
            node_limits = ("CPU affinity", "cgroup quota")  # The others are this task's alone.
            cores = min(limits[name] for name in node_limits if name in limits)
            facts["cores"] = max(1, int(cores))
            require_executable_memory()
        except Exception as error:
            facts["fault"] = f"{type(error).__name__}: {error}"
        return facts

    return probe
