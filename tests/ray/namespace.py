"""Run a command where loopback is the only network. Ray, Spark, Dask and MLflow start nowhere else.

Even with usage statistics off, a Ray head asks the clouds' metadata addresses where it is running.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.requirements import require_namespaces, require_program

ROOT = Path(__file__).parents[2]
# Its own user, network and process namespaces: all that the command starts ends with it.
UNSHARE = ("-rnpf", "--kill-child", "--mount-proc")


def require_isolation():
    if sys.platform != "linux":
        pytest.skip("Ray is started only inside a Linux network namespace")
    require_program("ip")
    require_namespaces(*UNSHARE)


@contextlib.contextmanager
def start_isolated(command, variables, **popen_options):
    """Yield the running process, and kill it on leaving. Call `require_isolation` first."""
    # Ray's sockets need a short path, and it writes a token into the home folder.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= {
            "HOME": scratch,
            "RAY_TMPDIR": scratch,
            "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # At Ray's own 15, the tests that run beside them starve its workers.
            "RAY_worker_register_timeout_seconds": "600",  # An emulated worker on a busy machine.
        }
        environment |= {name: str(value) for name, value in variables.items()}
        launcher = ["unshare", *UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        with subprocess.Popen(
            [*launcher, *map(str, command)],
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            **popen_options,
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def run_isolated(command, *, timeout=900, cwd=ROOT, **variables):
    """Return the finished process, whose `stdout` has its errors too. Call `require_isolation` first."""
    with start_isolated(command, variables, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            output = f"{process.communicate()[0]}\nStopped after {timeout} s."
    return subprocess.CompletedProcess(command, process.returncode, output)


def check_isolated():
    """Call this before starting one of them."""
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise RuntimeError(f"This must not start here, beside the networks {interfaces}. See {__file__}.")


if __name__ == "__main__":
    with start_isolated(sys.argv[1:], {}) as isolated:
        sys.exit(isolated.wait())
