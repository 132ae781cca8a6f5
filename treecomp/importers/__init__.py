"""A trainer's file or object to a `Forest`, in two steps.

`read_source` reduces whatever the user gave to bytes and a few options, which is all that the cache needs
for a key. `import_forest` parses them, and runs only on a miss.

Both consult `families.family_table`. It has a `Family` for each library, whose code is in the folder of that
name. docs/model-families.md says how to add one.
"""

from treecomp.importers.families import family_table, is_training_data
from treecomp.importers.parsing import import_forest
from treecomp.importers.reading import read_source
from treecomp.importers.source import Source

__all__ = ["Source", "family_table", "import_forest", "is_training_data", "read_source"]
