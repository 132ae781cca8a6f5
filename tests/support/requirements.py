"""Skip a test where the machine lacks what it needs; with TREECOMP_TESTS_STRICT set, as in CI, fail."""

import functools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

AARCH64_SYSROOT = Path("/usr/aarch64-linux-gnu")

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals, links, pipes or modes")
windows_only = pytest.mark.skipif(os.name != "nt", reason="needs Windows")


def require(condition, reason):
    """For what can be installed or allowed. For what CI cannot have, such as a CPU feature, just skip."""
    if condition:
        return
    if os.environ.get("TREECOMP_TESTS_STRICT"):
        pytest.fail(f"{reason} (TREECOMP_TESTS_STRICT forbids skipping)", pytrace=False)
    pytest.skip(reason)


def require_program(name):
    """Return the program's path."""
    path = shutil.which(name)
    require(path, f"{name} is not installed")
    return path


def emulated_python(cpu):
    """The command that runs this Python on one of qemu's x86 CPUs."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("qemu-x86_64 can run this Python only on x86-64 Linux")
    return [require_program("qemu-x86_64"), "-cpu", cpu, sys.executable]


def require_aarch64_tools():
    """Return the linker and the emulator for AArch64 programs."""
    require((AARCH64_SYSROOT / "lib/crt1.o").exists(), "libc6-dev-arm64-cross is not installed")
    return require_program("aarch64-linux-gnu-ld"), require_program("qemu-aarch64")


def require_namespaces(*options):
    """Return the `unshare` command with these options, if this user may run it."""
    command = (require_program("unshare"), *options)
    require(_succeeds((*command, "true")), f"this machine refuses `unshare {' '.join(options)}`")
    return list(command)


@functools.cache
def _succeeds(command):
    return subprocess.run(command, capture_output=True).returncode == 0
