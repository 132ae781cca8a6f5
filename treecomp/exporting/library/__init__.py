"""A model or an ensemble as one shared library. docs/library.md describes it for its users.

It is linked from one object for each target, and one that has all the exported functions:

    NAME_code, NAME_feature_name, ...     emit_description.py, with the labels' codes from exporting/rows
    NAME_predict, NAME_predict_mean, ...  emit_entries.py: check the arguments, and call the best target's
        x86-64-v4   kernels, tables and tree code, behind hidden functions
        x86-64-v3   the same; for an ensemble, emit_ensemble.py calls the loops of compiler/ensemble

Beside it go a header and an example (c_sources.py), a JSON file (description.py), and a Python module
(python_module.py), which learns all that it needs from the library (module_facts.py).

Every table is a constant that holds offsets, not addresses. So loading runs no code, there is nothing to set
up or to free, and processes share the pages.
"""
