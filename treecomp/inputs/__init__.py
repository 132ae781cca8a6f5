"""Present arrays, dicts, frames and sparse matrices to the kernels as typed, strided columns.

1. `open_rows` wraps the caller's data as `Rows`, and converts nothing.
2. `Rows.select` matches the model's features to columns. It returns a `Request` for each: a column, and a
   `Reading` that says how its values are rounded or recoded.
3. `Rows.spans` cuts the rows into ranges that are cheap to read.
4. `Rows.piece` returns a `Piece` for one range: the address, stride and type of each requested column. A
   column that needs no conversion is read in place, from the caller's own memory.
"""

from treecomp.inputs.labels.rule import Unseen
from treecomp.inputs.opening import open_rows, rereadable
from treecomp.inputs.request import Request
from treecomp.inputs.rows import Matching, Piece, Rows

__all__ = ["Matching", "Piece", "Request", "Rows", "Unseen", "open_rows", "rereadable"]
