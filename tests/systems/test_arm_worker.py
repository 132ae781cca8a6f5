"""A Ray cluster with an x86-64 node and an AArch64 one."""

from tests.ray.isolated_group import IsolatedGroup
from tests.ray.test_on_ray import INSIDE

two_architectures = IsolatedGroup(INSIDE, ["architectures"])
