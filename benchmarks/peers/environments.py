"""One virtual environment per peer, as their requirements conflict with ours and with each other's."""

import importlib.metadata
import re
import subprocess
import sys
import venv
from functools import cache
from pathlib import Path

from benchmarks.peers.engines import REQUIREMENTS, Peer
from benchmarks.processes import ProcessError, in_fresh_process
from benchmarks.workloads import FOLDER


def python_of(peer: Peer) -> Path:
    return _made(peer.environment) if peer.environment else Path(sys.executable)


def versions_of(peer: Peer) -> dict[str, str]:
    """The versions of the packages that the peer is made of; none for one in our own environment."""
    return _versions(peer.environment) if peer.environment else {}


def _made(name: str) -> Path:
    return environment(name, REQUIREMENTS[name])


@cache
def environment(name: str, requirements: tuple[str, ...]) -> Path:
    """Return its Python."""
    folder = FOLDER / "peers" / "environments" / name
    python, receipt = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join(requirements)
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"installing {name}", file=sys.stderr, flush=True)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        command = [str(python), "-m", "pip", "install", "--quiet", *requirements]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            raise ProcessError(f"pip cannot install {name}")
        receipt.write_text(wanted)
    return python


@cache
def _versions(name: str) -> dict[str, str]:
    packages = [re.split("[<>=]", requirement)[0] for requirement in REQUIREMENTS[name][:2]]
    return dict(in_fresh_process(installed_versions, packages, python=_made(name)))


def installed_versions(packages: list[str]) -> dict[str, str]:
    return {package: importlib.metadata.version(package) for package in packages}
