"""The parts of `treecomp bench`: rows.py finds rows, race.py checks answers, and timing.py times calls."""
