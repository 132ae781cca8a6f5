"""Turn the labels in a column into a model's codes."""
