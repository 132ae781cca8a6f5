"""From a forest and a target to tables and a choice of kernels, in NumPy alone."""

from treecomp.plan.planner import Plan, choose_shape, make_plan
from treecomp.plan.shape import Shape, Task

__all__ = ["Plan", "Shape", "Task", "choose_shape", "make_plan"]
