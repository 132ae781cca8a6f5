"""Put object code into this process. Models share their kernels, so each is linked once and kept."""

from treecomp.runtime.linking.linkers import linker_in_use
from treecomp.runtime.linking.stages import link

__all__ = ["link", "linker_in_use"]
