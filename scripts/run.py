"""Set up .venv in this checkout, then run the demo or the tests. Needs only Python 3.11 or later.

python scripts/run.py demo
python scripts/run.py tests [pytest's arguments]
python scripts/run.py tests -m slow    # Those that the line above leaves out.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# The extras to install, and what to run. The `test` extra includes `lightgbm` and `ray`.
TASKS = {
    "demo": ("lightgbm,ray", ["-m", "treecomp", "demo"]),
    "tests": (
        "test",
        [
            "-m",
            "pytest",
            "--numprocesses=auto",
            "--maxprocesses=4",
            "--dist=loadfile",
            "-rsfE",
            "-m",
            "not slow",
        ],
    ),
}


def set_up(extras):
    """Install once for each version of pyproject.toml."""
    project = (ROOT / "pyproject.toml").read_bytes()
    stamp = VENV / f"installed-{extras}.toml"
    if PYTHON.exists() and stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Installing treecomp with the extras [{extras}] into {VENV}", flush=True)
    if not PYTHON.exists() or run(PYTHON, "-m", "pip", "--version", stdout=subprocess.DEVNULL):
        failed = run(sys.executable, "-m", "venv", VENV)
        if failed:
            sys.exit(f"Could not make {VENV}. On Debian and Ubuntu, install the package python3-venv.")
    if run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".[{extras}]"):
        sys.exit("Could not install treecomp; pip gives the reason above.")
    stamp.write_bytes(project)


def run(*command, **options):
    # As if the environment were activated, so that `treecomp` and `python` are its own.
    path = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", os.defpath)])
    return subprocess.call(command, cwd=ROOT, env={**os.environ, "PATH": path}, **options)


def main(task=None, *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"treecomp needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if task not in TASKS:
        sys.exit(__doc__)
    extras, command = TASKS[task]
    set_up(extras)
    sys.exit(run(PYTHON, *command, *arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
