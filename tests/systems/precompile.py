"""Put the kernels of the corpus into the cache, for a target: python -m tests.systems.precompile TARGET

Under qemu, LLVM would take minutes over them. The tests that follow still compile every other kernel there.
"""

import sys
import warnings

import numpy as np

import treecomp
from tests.importers import test_corpus as corpus
from tests.importers.sklearn.test_corpus import CORPUS as SKLEARN_CORPUS
from tests.support import catboost_models
from treecomp.cache import folder as files
from treecomp.cache.disk import Cache


def sources():
    yield from (corpus.load(name)[0] for name in corpus.ACCEPTED)
    yield from (catboost_models.stored(name)[0] for name in catboost_models.CORPUS_NAMES)
    with np.load(max(SKLEARN_CORPUS.iterdir())) as stored:
        yield from (stored[key].tobytes() for key in stored if key.endswith("/model"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for source in sources():
        treecomp.compile(source, target=sys.argv[1])
    for entry in files.entries(Cache.open(True).folder):  # Importing and planning are left to the tests.
        if files.read_entry(entry.path).header["about"]["kind"] != "kernel":
            files.remove([entry])
