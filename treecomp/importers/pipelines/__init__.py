"""Fold the steps of a scikit-learn Pipeline into the splits of its last step.

Most steps act on one column at a time, and a tree only compares. So a split on a scaled column is a split on
the column itself, at another bound, and one on an encoded column is a set of labels. The fitted steps are
asked what they make of each value, and none of their arithmetic is restated here.

1. `structure` finds the steps and the model. `wiring` follows each input column through the steps, along
   *wires*, with one of `operations` for each step, and those of `model_inputs` for the model's own reading.
2. `tracing` carries the model's thresholds back along the wires, as *cuts*: bounds between which no split
   changes sides. `preimages` finds them behind a scaler, by bisection.
3. The cuts divide a numeric column into `cells`. A column of labels has a cell for each label. `tracing`
   sends one value of each cell forward through the steps.
4. `conditions` sees on which side of a split each cell arrives, and `splits` rewrites the splits to match.
   `input_rules` notes each column's codes and what is refused. `folding` does all this in turn.

Only `structure` is imported before a Pipeline has been seen, since the others need scikit-learn.
"""
