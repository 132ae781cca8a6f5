"""Each library's rules for input and output, as data.

Outside the importers, code asks these records and never which library made a model. A new library then
gets its own rules everywhere, and never a mixture of the others'. docs/model-families.md says how to find
the value of each field.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Conventions:
    title: str  # How messages spell the library's name.

    # Reading rows.
    # An array that is not float32 or float64 is rounded to float32, even if the trees compare float64.
    rounds_arrays_unless_native_floats: bool
    rounds_wide_integers_once: bool  # Straight to float32, and not by way of float64.
    absent_entries_are_missing: bool  # In sparse input. Otherwise they are 0.
    # Of the entries that a sparse matrix stores for one cell. scikit-learn adds them as it makes float32.
    repeated_entries: Literal["last", "sum", "sum unless float32"]
    sparse_input_keeps_tiny_values: bool  # So that `Forest.flushes_zeros` applies only to dense input.
    refuses_infinite_input: bool  # The trainer does, so `treecomp verify` gives it none.
    space_in_names: str  # What a space in a column's name is stored as.
    generated_name_prefix: str  # With its position after it, what the trainer calls a column without a name.
    # Whether `Schema.category_labels` has an entry for each feature, or for each category column.
    labels_listed_by: Literal["feature", "category column"]
    refuses_unseen_labels: bool  # Otherwise they are missing values.
    arrays_hold_labels: bool  # In an array's category column. Otherwise it holds codes.
    hashes_labels: bool  # A label's code is its CityHash, and so the model lists none.

    # Options.
    takes_base_margin: bool  # A starting score for each row, given to `predict`.
    clamps_iteration_range: bool  # Otherwise a range that sticks out of the model is an error.
    explains_from_any_iteration: bool  # Otherwise leaf numbers and SHAP values must start at the first.

    # Results.
    prediction_ulps: int  # How far the trainer's own `exp` may take a prediction from the C library's.
    leaf_number_dtype: Literal["int32", "uint32", "float32"]
    leaves_of_one_tree_are_flat: bool  # Of shape (rows,), and not (rows, 1).
    shap_has_output_axis: bool  # With several outputs. Otherwise their values follow one another.
    shap_of_sparse_input_is_sparse: bool


# By `Schema.library`, which is what an artifact stores.
CONVENTIONS = {
    "lightgbm": Conventions(
        title="LightGBM",
        rounds_arrays_unless_native_floats=True,
        rounds_wide_integers_once=False,
        absent_entries_are_missing=False,
        repeated_entries="last",
        sparse_input_keeps_tiny_values=True,
        refuses_infinite_input=False,
        space_in_names="_",
        generated_name_prefix="Column_",
        labels_listed_by="category column",
        refuses_unseen_labels=False,
        arrays_hold_labels=False,
        hashes_labels=False,
        takes_base_margin=False,
        clamps_iteration_range=True,
        explains_from_any_iteration=True,
        prediction_ulps=4,
        leaf_number_dtype="int32",
        leaves_of_one_tree_are_flat=False,
        shap_has_output_axis=False,
        shap_of_sparse_input_is_sparse=True,
    ),
    "xgboost": Conventions(
        title="XGBoost",
        rounds_arrays_unless_native_floats=False,
        rounds_wide_integers_once=True,
        absent_entries_are_missing=True,
        repeated_entries="last",
        sparse_input_keeps_tiny_values=False,
        refuses_infinite_input=True,
        space_in_names=" ",
        generated_name_prefix="f",
        labels_listed_by="feature",
        refuses_unseen_labels=True,
        arrays_hold_labels=False,
        hashes_labels=False,
        takes_base_margin=True,
        clamps_iteration_range=False,
        explains_from_any_iteration=False,
        prediction_ulps=4,
        leaf_number_dtype="float32",
        leaves_of_one_tree_are_flat=True,
        shap_has_output_axis=True,
        shap_of_sparse_input_is_sparse=False,
    ),
    "sklearn": Conventions(
        title="scikit-learn",
        rounds_arrays_unless_native_floats=False,
        rounds_wide_integers_once=True,
        absent_entries_are_missing=False,
        repeated_entries="sum unless float32",
        sparse_input_keeps_tiny_values=False,
        refuses_infinite_input=True,
        space_in_names=" ",
        generated_name_prefix="x",
        labels_listed_by="feature",
        refuses_unseen_labels=False,
        arrays_hold_labels=True,
        hashes_labels=False,
        takes_base_margin=False,
        clamps_iteration_range=False,
        explains_from_any_iteration=True,
        prediction_ulps=4,
        leaf_number_dtype="int32",
        leaves_of_one_tree_are_flat=False,
        shap_has_output_axis=True,
        shap_of_sparse_input_is_sparse=False,
    ),
    "catboost": Conventions(
        title="CatBoost",
        rounds_arrays_unless_native_floats=False,
        rounds_wide_integers_once=True,
        absent_entries_are_missing=False,
        repeated_entries="sum",
        sparse_input_keeps_tiny_values=False,
        refuses_infinite_input=False,
        space_in_names=" ",
        generated_name_prefix="",
        labels_listed_by="feature",
        refuses_unseen_labels=False,
        arrays_hold_labels=True,
        hashes_labels=True,
        takes_base_margin=False,
        clamps_iteration_range=False,
        explains_from_any_iteration=True,
        prediction_ulps=1024,  # On x86 its own errs by about an ulp for each unit of the exponent.
        leaf_number_dtype="uint32",
        leaves_of_one_tree_are_flat=False,
        shap_has_output_axis=True,
        shap_of_sparse_input_is_sparse=False,
    ),
}


def _behind_steps(last_step: Conventions) -> Conventions:
    """Return the conventions of a Pipeline: scikit-learn reads the rows, and its last step answers."""
    reading = CONVENTIONS["sklearn"]
    return replace(
        last_step,
        rounds_arrays_unless_native_floats=reading.rounds_arrays_unless_native_floats,
        sparse_input_keeps_tiny_values=reading.sparse_input_keeps_tiny_values,
        space_in_names=reading.space_in_names,
        generated_name_prefix=reading.generated_name_prefix,
        labels_listed_by=reading.labels_listed_by,
        refuses_unseen_labels=reading.refuses_unseen_labels,
        arrays_hold_labels=reading.arrays_hold_labels,
    )


PIPELINE_CONVENTIONS = {library: _behind_steps(conventions) for library, conventions in CONVENTIONS.items()}
