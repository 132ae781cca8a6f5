"""Run an ensemble: all its members on the same rows, or each row on its own member."""
