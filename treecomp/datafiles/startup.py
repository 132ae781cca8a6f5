"""Save the import of pandas, which takes longer than scoring most files."""

import sys

import pyarrow as pa


class _PandasRefuser:
    """An import hook."""

    def find_spec(self, module: str, _search_path: object = None, _target: object = None) -> None:
        if module == "pandas":
            raise ModuleNotFoundError(name=module)


def keep_pandas_from_arrow() -> None:
    """Hide pandas while pyarrow looks for it, which it does once, at its first Python value.

    After this it no longer knows pandas' objects, so only a command that has none may call it.
    """
    refuser = _PandasRefuser()
    sys.meta_path.insert(0, refuser)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(refuser)
