"""Read input that is laid out like an earlier call's, in native code.

The general path in `inputs/` matches names, types and labels to a model's features, which takes far longer
than scoring a few rows. What it finds is kept as a *reader*: a function from input of that layout to a
float64 matrix, with codes for the labels. A reader checks the layout on every call. It returns None for any
other, and for any value that calls for an error, and the general path then takes over.
"""

from treecomp.runtime.small_calls.readers.fields import Field, fields_of
from treecomp.runtime.small_calls.readers.learning import Readers, may_have_reader

__all__ = ["Field", "Readers", "fields_of", "may_have_reader"]
