"""Compile once, or on each node: which code a deployment ships."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeVar

from treecomp.compiler import Task
from treecomp.compiler.config import SHAP_TASKS
from treecomp.errors import InputError, listed
from treecomp.portable import CompiledBase, members_of
from treecomp.ray.cluster.nodes import Survey
from treecomp.targets import Target

Strategy = Literal["auto", "common", "local"]
CompiledType = TypeVar("CompiledType", bound=CompiledBase)


class ChosenStrategy(NamedTuple):
    strategy: Literal["common", "local", "prebuilt"]
    reason: str
    targets: tuple[Target, ...]  # Those to ship code for.


def check_strategy(strategy: Strategy, model: CompiledBase) -> None:
    if strategy not in ("auto", "common", "local"):
        raise InputError(f"strategy={strategy!r} is not a strategy. Use 'auto', 'common' or 'local'.")
    if strategy == "local" and not members_of(model).jit:
        raise InputError(
            "strategy='local' compiles on each node, and the model was loaded with jit=False. "
            "Use 'common', or load it with jit=True."
        )


def choose_strategy(strategy: Strategy, model: CompiledBase, survey: Survey) -> ChosenStrategy:
    """Choose the code to ship. "auto" suits each node's CPU if it may, with the fewest compilations."""
    common_targets = survey.common
    node_targets = survey.targets
    if strategy == "common":
        return ChosenStrategy("common", "It was asked for.", common_targets)
    if strategy == "local":
        return ChosenStrategy("local", "It was asked for.", ())

    members = members_of(model)
    if len(node_targets) == len(common_targets):
        reason = f"The lowest common target ({listed(common_targets, str)}) is every node's own."
        return ChosenStrategy("common", reason, common_targets)
    if set(node_targets) <= set(members.targets):
        reason = f"The model has code for every node's own target ({listed(node_targets, str)})."
        return ChosenStrategy("prebuilt", reason, node_targets)
    if not members.jit:
        reason = "The model was loaded with jit=False, so no node may compile it."
        return ChosenStrategy("common", reason, common_targets)
    held_back = [target for target in node_targets if target not in common_targets]
    reason = (
        f"The lowest common target ({listed(common_targets, str)}) "
        f"would hold back nodes with {listed(held_back, str)}."
    )
    return ChosenStrategy("local", reason, ())


def model_to_ship(model: CompiledType, targets: tuple[Target, ...], task: Task = "scores") -> CompiledType:
    """Return the model with code for just these targets. A node that can run none compiles for itself."""
    members = members_of(model)
    if task in SHAP_TASKS and members.names is not None:
        # A member with no SHAP values goes without that code: a call may give it the weight 0.
        return type(model)(members.made_alike(targets, ("scores", task), None))
    # A background's mean score is the bias.
    return type(model)(members.retargeted(targets, ("scores", task) if task == "background" else (task,)))
