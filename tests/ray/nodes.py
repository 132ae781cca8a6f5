"""A Ray cluster on one machine, whose nodes differ in their CPU and each have their own cache."""

import inspect
import os
import sys
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

from tests.ray.namespace import check_isolated
from treecomp.cache import folder as files

WORKER = Path(ray.__file__).parent / "_private/workers/default_worker.py"
# Older releases have no tokens to turn off.
WITHOUT_TOKENS = (
    {"enable_token_auth": False} if "enable_token_auth" in inspect.signature(Cluster).parameters else {}
)


class Nodes:
    """Each node has its name as the label "name". The head is called "head"."""

    def __init__(self, folder, head_cpus=0):
        check_isolated()
        self._folder = folder
        self._cluster = Cluster(**WITHOUT_TOKENS)
        self._nodes = {}
        self.add("head", cpus=head_cpus, include_dashboard=False, object_store_memory=1 << 30)
        ray.init(address=self._cluster.address, log_to_driver=False)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        ray.shutdown()
        for node in self._cluster.list_all_nodes()[::-1]:  # A graceful end takes seconds for each.
            self._cluster.remove_node(node, allow_graceful=False)
        self._cluster.shutdown()

    def add(self, name, *, cpus=1, emulate=None, python=None, prelude=None, labels=(), **options):
        """`emulate` is one of qemu's CPUs, `python` another interpreter, and `prelude` code to run first."""
        if emulate:
            command = ["qemu-x86_64", "-cpu", emulate, sys.executable, str(WORKER)]
            start = f"os.execvp('qemu-x86_64', {command} + sys.argv[1:])"
        elif python:
            command = [python, "-m", "ray._private.workers.default_worker"]
            start = f"os.execv({python!r}, {command} + sys.argv[1:])"
        else:
            start = f"{prelude}\nrunpy.run_path({str(WORKER)!r}, run_name='__main__')"
        if emulate or python or prelude:
            options["worker_path"] = str(shim := self._folder / f"{name}_worker.py")
            shim.write_text(f"import os, runpy, sys\n{start}\n")
        variables = {"TREECOMP_CACHE_DIR": str(self.cache(name)), "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}
        variables["RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL"] = "minor"
        self._nodes[name] = self._cluster.add_node(
            num_cpus=cpus, labels={"name": name, **dict(labels)}, env_vars=variables, **options
        )

    def remove(self, name, *, gracefully=False):
        """Only a graceful end is noticed at once."""
        self._cluster.remove_node(self._nodes[name], allow_graceful=gracefully)

    def cache(self, name):
        return Path(os.environ["TREECOMP_CACHE_DIR"]) if name == "driver" else self._folder / f"{name}_cache"

    def id(self, name):
        return self._nodes[name].node_id

    def named(self, nodes):
        """The nodes of a survey or a report, by name."""
        names = {node.node_id: name for name, node in self._nodes.items()}
        return {names[node.id]: node for node in nodes}

    def compilations(self):
        """For the driver and each node, the models in its cache. One written again counts as new."""
        return {
            name: {
                (entry.path, entry.path.stat().st_ino)
                for entry in files.entries(self.cache(name))
                if files.read_entry(entry.path).header["about"]["kind"] == "model"
            }
            for name in ("driver", *self._nodes)
        }

    def compiled_since(self, before):
        counts = {name: len(now - before.get(name, set())) for name, now in self.compilations().items()}
        return {name: count for name, count in counts.items() if count}
