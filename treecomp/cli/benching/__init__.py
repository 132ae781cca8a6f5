"""The parts of `treecomp bench`: model.py and ensemble.py check answers, and timing.py runs the race."""
