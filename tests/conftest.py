import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The nox tasks `arm`, `windows` and `platforms` name those files, and install what they need.
collect_ignore = ["systems", "platforms"]


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep tests out of the user's cache. Parallel workers share one, so that each kernel compiles once."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("TREECOMP_CACHE_DIR", os.environ.get("TREECOMP_TESTS_CACHE") or str(shared / "cache"))
        yield
