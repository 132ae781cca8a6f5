"""Read input that is like an earlier call's, in native code.

The general path in `inputs/` matches names, types and labels to a model's features, which takes far longer
than scoring a few rows. What it finds is kept as a *reader*: a function from input to a float64 matrix, with
codes for the labels. A reader depends on what each feature's column holds, such as numbers or text, and not
on how that is stored. It returns None for other input, and for any value that calls for an error, and the
general path then takes over.
"""

from treecomp.runtime.small_calls.readers.fields import MOST_ROWS, Field, fields_of, rows_worth_reading
from treecomp.runtime.small_calls.readers.learning import Readers, may_have_reader

__all__ = ["MOST_ROWS", "Field", "Readers", "fields_of", "may_have_reader", "rows_worth_reading"]
