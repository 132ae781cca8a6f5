"""Straight-line logic on vectors, as machine code. It knows nothing of trees.

LLVM takes seconds to minutes over the tens of thousands of instructions of a model's tree code. They are
of only a few forms, so NumPy encodes all those of one form at once.
"""
