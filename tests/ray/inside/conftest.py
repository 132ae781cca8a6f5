"""These files start Ray, so no name here begins with test_: test_on_ray.py runs them in a namespace."""

import pytest

from tests.ray.namespace import check_isolated
from tests.support.old_cpus import OLD_CPU


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    check_isolated()


@pytest.fixture(scope="session")
def cluster(_isolated, _own_cache, tmp_path_factory):
    """A head without CPUs, a native node, three emulated ones, and one that lacks treecomp."""
    from tests.ray.nodes import Nodes

    with Nodes(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.add("native", cpus=3, labels={"pool": "sound"})
        for name, cpu in (("haswell", "Haswell"), ("epyc", "EPYC"), ("nehalem", OLD_CPU)):
            nodes.add(name, emulate=cpu, labels={"pool": "sound"})
        nodes.add("bare", prelude="sys.modules['treecomp'] = None")
        yield nodes


@pytest.fixture(scope="session")
def deploy(cluster):
    """Deploy on the nodes of these names, or on the native one and the emulated ones."""
    import treecomp.ray

    def deploy(model, *names, **options):
        labels = {"name": f"in({','.join(names)})"} if names else {"pool": "sound"}
        return treecomp.ray.deploy(model, labels=labels, **{"timeout": 600} | options)

    return deploy
