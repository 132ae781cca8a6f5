"""Ask the CPU what it can run.

LLVM reads CPUID and checks that the operating system saves the wide registers. A CPU's name and
/proc/cpuinfo both overstate what a virtual or emulated machine can do, so neither decides.
"""

import functools

from treecomp.errors import TargetError
from treecomp.process.stack import on_large_stack
from treecomp.targets.features import LOCAL_FORMAT, Architecture, usable
from treecomp.targets.names import CPUS, Cpu


@functools.cache
@on_large_stack
def this_cpu() -> Cpu:
    import llvmlite.binding as llvm

    return from_report(llvm.get_process_triple(), reported_features())


def reported_features() -> frozenset[str]:
    """Return every feature that LLVM finds, whether or not kernels can use it."""
    import llvmlite.binding as llvm

    try:
        return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM has no way to tell on this system.
        return frozenset()


def masked_features() -> frozenset[str]:
    """Return, for display, what CPUs of this model have and this one lacks, as a hypervisor may arrange."""
    import llvmlite.binding as llvm

    model = CPUS.get(llvm.get_host_cpu_name())
    return model.features - this_cpu().features if model else frozenset()


def from_report(triple: str, features: frozenset[str]) -> Cpu:
    """Return the CPU that LLVM's process triple and feature list describe."""
    machine = triple.partition("-")[0]
    if machine == "x86_64":
        return Cpu(Architecture.X86_64, LOCAL_FORMAT, usable(Architecture.X86_64, features))
    if machine in ("aarch64", "arm64"):
        return CPUS["aarch64"]  # The calling convention itself needs NEON, so Python is using it already.
    raise TargetError(f"treecomp runs on x86-64 and AArch64, and this Python was built for {triple}.")
