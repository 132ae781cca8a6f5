"""These tests need the dependency group `platforms`, and a network namespace. `nox -s platforms` has both."""

import pytest

from tests.ray.namespace import check_isolated


@pytest.fixture(autouse=True)
def _in_an_empty_folder_without_a_network(tmp_path, monkeypatch):
    check_isolated()
    monkeypatch.chdir(tmp_path)
