"""Give the kernels' results the shapes that the trainers give theirs."""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.compiler import Plan
from treecomp.forest import Array, Schema
from treecomp.process.libraries import is_sparse


def without_single_axis(results: Array) -> Array:
    """Drop the last axis if it has one entry."""
    return results[..., 0] if results.shape[-1] == 1 else results


def lay_out_shap_values(values: Array, plan: Plan, schema: Schema, data: object) -> Any:
    """Return SHAP values in the trainer's shape for the caller's `data`.

    For each row and output, the kernel gives a value per used feature and then the bias.
    """
    row_count = len(values)
    full_width = schema.feature_count + 1
    values = values.reshape(row_count, plan.output_count, len(plan.features) + 1)
    if wants_sparse_shap_values(schema, data):
        return sparse_shap_values(values, np.array([*plan.features, schema.feature_count]), full_width, data)
    if len(plan.features) < schema.feature_count:
        all_values = np.zeros((row_count, plan.output_count, full_width), values.dtype)
        all_values[:, :, np.array([*plan.features, schema.feature_count])] = values
        values = all_values
    if schema.conventions.shap_has_output_axis and plan.output_count > 1:
        return values
    return values.reshape(row_count, plan.output_count * full_width)


def wants_sparse_shap_values(schema: Schema, data: object) -> bool:
    return schema.conventions.shap_of_sparse_input_is_sparse and is_sparse(data)


def sparse_shap_values(values: Array, columns: Array, full_width: int, data: object) -> Any:
    """Return a matrix, or a list with one for each output. `values` is (rows, outputs, those columns)."""
    import scipy.sparse

    matrices = []
    for output_values in values.swapaxes(0, 1):
        used = scipy.sparse.csr_matrix(output_values)
        matrix = scipy.sparse.csr_matrix(
            (used.data, columns[used.indices], used.indptr), (len(values), full_width)
        )
        matrices.append(matrix.tocsc() if isinstance(data, scipy.sparse.csc_matrix) else matrix)
    return matrices if len(matrices) > 1 else matrices[0]
