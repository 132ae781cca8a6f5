"""Score on a Ray cluster whose nodes may have different CPUs.

The driver is the user's process, and a worker is a process on a node that runs Ray's tasks.

    survey      nodes.py asks each node what it can run, with the task in probe.py.
    deploy      deployment.py picks a strategy (strategies.py) for the usable nodes (pool.py). A call is
                checked (calls.py, and routing.py for keys), cut into ranges of rows (shards.py), sent out
                (dispatch.py), scored (worker.py) and put together again (results.py). Shards and results
                travel in parcels (parcel.py), which suit any NumPy.
    Predictor   predictor.py scores the batches of Ray Data, which does its own scheduling.
                result_names.py names its columns.

`treecomp cluster --plan` measures the cluster with rates.py, and estimates from that with placement.py.
"""

from treecomp.errors import MissingDependencyError

try:
    import ray  # noqa: F401
except ImportError as error:
    raise MissingDependencyError(
        f"Clusters need Ray, which cannot be imported ({error}). Install it: pip install 'ray[data]'"
    ) from error

from treecomp.ray.deployment import deploy
from treecomp.ray.nodes import survey
from treecomp.ray.predictor import Predictor

__all__ = ["Predictor", "deploy", "survey"]
