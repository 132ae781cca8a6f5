"""Score on a Ray cluster whose nodes may have different CPUs."""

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
