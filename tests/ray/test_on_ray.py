"""The tests that start Ray. They are written in inside/, and each is reported here by its own name.

Choose among them as usual: pytest tests/ray/test_on_ray.py -k "surveys and not plan"
"""

from pathlib import Path

import pytest

from tests.ray.isolated_group import IsolatedGroup

pytestmark = pytest.mark.slow

INSIDE = Path(__file__).parent / "inside"

# One cluster serves all of these, in this order.
mixed_cluster = IsolatedGroup(
    INSIDE,
    ["surveys", "strategies", "tasks", "methods", "cancelling", "datasets", "failures"],
    emulated_cpu="Nehalem",
)

# These begin with no cluster running, as a new user does.
fresh_start = IsolatedGroup(INSIDE, ["arguments", "examples"])

# Each has a cluster of its own.
changing_cluster = IsolatedGroup(INSIDE, ["growing"])
service = IsolatedGroup(INSIDE, ["serving"])
