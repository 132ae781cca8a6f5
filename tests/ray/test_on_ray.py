"""The tests that start Ray. They are written in inside/, and each is reported here by its own name.

Choose among them as usual: pytest tests/ray/test_on_ray.py -k "surveys and not plan"
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.ray.isolated_group import IsolatedGroup
from tests.ray.namespace import require_isolation, run_isolated
from tests.support.requirements import require

pytestmark = pytest.mark.slow

INSIDE = Path(__file__).parent / "inside"

# One cluster serves all of these, in this order.
mixed_cluster = IsolatedGroup(
    INSIDE,
    ["surveys", "strategies", "tasks", "methods", "pipelines", "cancelling", "datasets", "failures"],
    emulated_cpu="Nehalem",
)

# These begin with no cluster running, as a new user does.
fresh_start = IsolatedGroup(INSIDE, ["arguments", "examples"])

# Each has a cluster of its own.
changing_cluster = IsolatedGroup(INSIDE, ["growing"])
shared_cluster = IsolatedGroup(INSIDE, ["sharing"])
service = IsolatedGroup(INSIDE, ["serving"])
unlike_cluster = IsolatedGroup(INSIDE, ["unlike_nodes"])


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="NumPy 1 has no wheel for this Python")
def test_a_node_with_another_numpy(tmp_path):
    require_isolation()
    numpy = "numpy>=2" if np.__version__.startswith("1.") else "numpy<2"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--retries=0"]
    installed = subprocess.run([*pip, "--target", tmp_path, numpy, "pyarrow==18.*"], capture_output=True)
    require(installed.returncode == 0, "pip is missing, or reaches no package index")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", INSIDE / "other_numpy.py"]
    result = run_isolated(command, TREECOMP_TESTS_NUMPY=tmp_path)
    assert result.returncode == 0, result.stdout
