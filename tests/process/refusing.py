"""Have Linux refuse executable memory, as it does under systemd's MemoryDenyWriteExecute."""

import subprocess
import sys

import pytest

# The numbers are PR_SET_MDWE and PR_MDWE_REFUSE_EXEC_GAIN.
_CODE = "import ctypes; assert not ctypes.CDLL(None).prctl(65, *map(ctypes.c_long, (1, 0, 0, 0)))"


def refusing_executable_memory():
    """Return a line of Python that gives up the right for its process, or skip the test."""
    if (
        sys.platform != "linux"
        or subprocess.run([sys.executable, "-c", _CODE], capture_output=True).returncode
    ):
        pytest.skip("Linux can refuse executable memory from 6.3 on")
    return _CODE
