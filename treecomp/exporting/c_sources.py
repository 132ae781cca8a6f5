"""The C text that goes with an exported object: its header and an example."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from string import Template

from treecomp.compiler.interface import MISSING_VALUE
from treecomp.compiler.llvm.scratch import OUT_OF_MEMORY
from treecomp.exporting.interface import ROW_TYPES, SUPPORTED, UNSUPPORTED_CPU, predict_signature
from treecomp.exporting.module import Module
from treecomp.forest import Label, Schema
from treecomp.inputs.labels.owners import known_labels
from treecomp.targets import ObjectFormat

STATUS_MACROS = f"""\
#ifndef TREECOMP_OK
#define TREECOMP_OK 0
#define TREECOMP_OUT_OF_MEMORY {OUT_OF_MEMORY}
#define TREECOMP_UNSUPPORTED_CPU {UNSUPPORTED_CPU}
#endif
#ifndef TREECOMP_MISSING_VALUE
#define TREECOMP_MISSING_VALUE {MISSING_VALUE}
#endif"""

_HEADER = Template("""\
/* $name: a $library model, compiled by treecomp for $target. Link with $object_file and $c_library. */
#ifndef TREECOMP_${NAME}_H
#define TREECOMP_${NAME}_H

#include <stddef.h>

$statuses

#define ${NAME}_FEATURES $features /* Values in a row. */
#define ${NAME}_OUTPUTS $outputs /* Predictions for a row. */
#define ${NAME}_RAW_OUTPUTS $raw_outputs /* Raw scores for a row. */

#ifdef __cplusplus
extern "C" {
#endif

/* 1 if this CPU and its operating system can run the model, else 0. */
$supported

/* Score `count` consecutive rows, and write each row's predictions to `out`; its raw scores, if `raw` is
 * not 0. `out` must not overlap `rows`. Returns one of the statuses above. Safe from any thread. */
$predictors

#ifdef __cplusplus
}
#endif

/*
$notes
 */
#endif
""")

_EXAMPLE = Template("""\
/* $build_and_run */
#include <stdio.h>

#include "$name.h"

int main(void) {
    static double row[${NAME}_FEATURES]; /* Fill in your own values; $name.h lists the columns. */
    static double out[${NAME}_OUTPUTS];
    int i;

    if (!${name}_supported()) {
        fputs("This CPU cannot run code for $target.\\n", stderr);
        return 1;
    }
    if (${name}_predict(row, 1, 0, out) != TREECOMP_OK) {
        fputs("Out of memory.\\n", stderr);
        return 1;
    }
    for (i = 0; i < ${NAME}_OUTPUTS; i++)
        printf("%.17g\\n", out[i]);
    return 0;
}
""")


def source_files(folder: Path, name: str) -> tuple[Path, Path]:
    """Those of the header and the example."""
    return folder / f"{name}.h", folder / f"{name}_example.c"


def header(module: Module) -> str:
    predictors = [
        predict_signature(row_type).c_declaration(f"{module.name}_{suffix}")
        for suffix, row_type in ROW_TYPES.items()
    ]
    return _HEADER.substitute(
        _names(module),
        library=module.schema.conventions.title,
        statuses=STATUS_MACROS,
        features=module.schema.feature_count,
        outputs=module.plan.width(raw=False),
        raw_outputs=module.plan.width(raw=True),
        supported=SUPPORTED.c_declaration(f"{module.name}_supported"),
        predictors="\n".join(predictors),
        notes="\n".join(f" * {line}" for line in _notes(module.schema)),
    )


def example(module: Module) -> str:
    return _EXAMPLE.substitute(_names(module))


def _names(module: Module) -> dict[str, object]:
    name = module.name
    inputs = f"{name}_example.c {module.object_file_name}"
    is_windows = module.target.object_format is ObjectFormat.COFF
    return {
        "name": name,
        "NAME": name.upper(),
        "target": module.target,
        "object_file": module.object_file_name,
        "c_library": "the C runtime" if is_windows else "-lm",
        "build_and_run": f"cl {inputs} && {name}_example" if is_windows else f"cc {inputs} -lm && ./a.out",
    }


def _notes(schema: Schema) -> Iterator[str]:
    """What a caller must know to fill a row."""
    also = "" if schema.missing_value is None else f", or {schema.missing_value!r},"
    yield f"Pass NaN{also} for a missing value."
    yield "The columns are those of the training data, in order."
    known = known_labels(schema)
    labels = known or {}
    unplaced = (schema.category_labels or ()) if known is None else ()  # Lists whose columns are unknown.
    categorical = {*schema.categorical_features, *labels}
    for column in range(schema.feature_count) if schema.feature_names else sorted(categorical):
        name = f" {quoted(schema.feature_names[column])}" if schema.feature_names else ""
        if column in labels:
            yield f"  [{column}]{name}: a category. Pass its code, or NaN for one that is not listed:"
            yield from code_notes(labels[column])
        elif column in categorical:
            yield f"  [{column}]{name}: a category. Pass the code that it had in training."
        else:
            yield f"  [{column}]{name}"
    for number, column_labels in enumerate(unplaced, 1):
        yield f"The training frame's category column {number} of {len(unplaced)} takes these codes, else NaN:"
        yield from code_notes(column_labels or ())


def code_notes(labels: tuple[Label, ...]) -> Iterator[str]:
    return (f"      {code} = {quoted(label)}" for code, label in enumerate(labels))


def quoted(label: Label) -> str:
    """As JSON, with nothing that could open or end a comment, or make a trigraph."""
    text = json.dumps(label, ensure_ascii=not str(label).isprintable())
    return text.replace("*", "\\u002a").replace("??", "?\\u003f")
