"""Exported libraries, called through ctypes with the types that their headers declare."""

import ctypes
import importlib.util
import re

import numpy as np

import treecomp
from tests.support.requirements import require_program

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
_TYPES = {"int": ctypes.c_int, "size_t": ctypes.c_size_t, "double": ctypes.c_double}
_GUARD = 7.0


def _ctype(declarator):
    if "*" in declarator:
        return ctypes.c_char_p if "char" in declarator else ctypes.c_void_p
    return _TYPES[declarator.split()[0]]


def export_library(model, folder, **options):
    require_program("cc")
    treecomp.export(model, folder, name="model", shared=True, **options)
    return Library(folder)


def export_module(model, folder, **options):
    """Return the Python module of the model's library."""
    require_program("cc")
    treecomp.export(model, folder, name="model", shared=True, **options)
    specification = importlib.util.spec_from_file_location("model", folder / "model.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


class Library:
    """Its attributes are the C functions, without their prefix."""

    def __init__(self, folder):
        self.folder = folder
        [self.path] = [path for path in folder.iterdir() if path.suffix in (".so", ".dylib", ".dll")]
        library = ctypes.CDLL(str(self.path))
        header = (folder / "model.h").read_text(encoding="utf-8")
        for returns, name, parameters in re.findall(r"^(\w[\w *]*)model_(\w+)\((.*)\);$", header, re.M):
            function = library[f"model_{name}"]
            function.restype = _ctype(returns)
            function.argtypes = [_ctype(each) for each in parameters.split(",") if each != "void"]
            setattr(self, name, function)

    def names(self):
        return [self.feature_name(feature).decode() for feature in range(self.feature_count())]

    def encode(self, frame):
        """The rows, with every cell given as text."""
        columns = {name.replace(" ", "_"): values for name, values in frame.items()} | dict(frame.items())
        cells = [
            [self.code(feature, str(value).encode()) for value in columns[name].tolist()]
            for feature, name in enumerate(self.names())
        ]
        return np.array(cells).T.copy()

    def score(self, function, rows, *extra, raw=False, copies=1):
        """Call a scoring function. `extra` is its weights or members, and `copies` its results a row."""
        width = self.raw_output_count() if raw else self.output_count()
        out = np.full((copies * len(rows) + 1, width), _GUARD)
        addresses = [None if each is None else each.ctypes.data for each in extra]
        assert rows.flags.c_contiguous and rows.shape[1] == self.feature_count()
        assert function(rows.ctypes.data, len(rows), *addresses, raw, out.ctypes.data) == 0
        assert (out[-1] == _GUARD).all()
        return out[:-1, 0] if width == 1 else out[:-1]
