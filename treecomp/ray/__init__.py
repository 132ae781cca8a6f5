"""Score on a Ray cluster whose nodes may have different CPUs.

The driver is the user's process, and a worker is a process on a node that runs Ray's tasks.

    cluster/       `survey`: what each node can run.
    deployment/    `deploy`: picks a strategy for the usable nodes. A call is checked, cut into shards,
                   sent out, scored and put together again. shares.py has the cost model for that.
    predictor.py   `Predictor`: scores the batches of Ray Data, which does its own scheduling.
    planning/      `treecomp cluster --plan`: measures the cluster, and estimates from that.
"""

from treecomp.errors import MissingDependencyError

try:
    import ray  # noqa: F401
except ImportError as error:
    raise MissingDependencyError(
        f"Clusters need Ray, which cannot be imported ({error}). Install it: pip install 'ray[data]'"
    ) from error

from treecomp.ray.cluster.nodes import survey
from treecomp.ray.deployment.deploy import deploy
from treecomp.ray.predictor import Predictor

__all__ = ["Predictor", "deploy", "survey"]
