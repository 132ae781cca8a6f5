"""The background kernel gives exact SHAP values against the rows of a *background*.

A row *fails* a feature at a leaf if it disagrees with one of the path's splits on it. The features that it
fails are its *pattern* there. A row that takes some features from itself, and the rest from a background row,
reaches the leaf only if no feature is in both patterns. So a leaf's part of the values depends on nothing
but patterns, and a background is *reduced* once, to each leaf's distinct patterns and their weights.

Rows are taken thousands at a time, through one *group* of neighbouring leaves after another:

1. Up to 16 edge masks spell each row's *index*, which decides its patterns at all the group's leaves.
2. Rows with equal indices form a *class*. Each class gets a *line*, with a value for each of the features.
3. Each row adds its class's line to its sums.

A *deep* leaf, whose path needs more than 16 masks, is a group of its own. It has no classes, and keeps the
pattern of every background row.
"""
