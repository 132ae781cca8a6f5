"""Tests that run on x86-64 Linux, and use a Python of another system: `nox -s arm` and `nox -s windows`."""

import os

import pytest

from tests.ray.conftest import pytest_pycollect_makeitem, pytest_runtest_protocol  # noqa: F401


@pytest.fixture(scope="session")
def other_python():
    """The command that starts it."""
    return os.environ["TREECOMP_TESTS_PYTHON"]
