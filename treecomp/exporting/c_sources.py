"""The C text that goes with an exported object: its header and an example."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template

from treecomp.artifact.stored_model import StoredModel
from treecomp.compiler.interface import REFUSED_VALUE
from treecomp.compiler.llvm.scratch import OUT_OF_MEMORY
from treecomp.errors import InputError
from treecomp.exporting.interface import CODE, SUPPORTED, UNSUPPORTED_CPU, row_types, scoring_signature
from treecomp.exporting.module import Module
from treecomp.exporting.plans import features_with_hash_codes
from treecomp.exporting.rows.coding import Coding, own_codings
from treecomp.forest import Label
from treecomp.forest.label_lists import known_labels
from treecomp.targets import ObjectFormat

# What the header of an object and that of a library share.
_HEADER = Template(f"""\
/* $title */
#ifndef TREECOMP_${{NAME}}_H
#define TREECOMP_${{NAME}}_H

#include <stddef.h>

#ifndef TREECOMP_OK
#define TREECOMP_OK 0
#define TREECOMP_OUT_OF_MEMORY {OUT_OF_MEMORY}
#define TREECOMP_UNSUPPORTED_CPU {UNSUPPORTED_CPU}
#endif
#ifndef TREECOMP_MISSING_VALUE
#define TREECOMP_MISSING_VALUE {REFUSED_VALUE}
#endif
$macros

#ifdef __cplusplus
extern "C" {{
#endif

$api

#ifdef __cplusplus
}}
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
    """Return the paths of the header and the example."""
    return folder / f"{name}.h", folder / f"{name}_example.c"


def protect_foreign_sources(folder: Path, name: str) -> None:
    """Refuse to replace a header or an example that is the user's own."""
    for file in source_files(folder, name):
        if file.is_file() and file.stat().st_size and b"TREECOMP_OK" not in file.read_bytes():
            raise InputError(f"{file} exists, and treecomp did not write it. Export under another name.")


def frame_header(name: str, title: str, macros: str, functions: str, notes: Iterable[str]) -> str:
    """Return a whole header: the guards and the statuses, with these parts among them."""
    comment = "\n".join(f" * {line}" for line in notes)
    return _HEADER.substitute(NAME=name.upper(), title=title, macros=macros, api=functions, notes=comment)


def header(module: Module) -> str:
    name = module.name
    c_library = "the C runtime" if module.target.object_format is ObjectFormat.COFF else "-lm"
    title = (
        f"{name}: a {module.schema.conventions.title} model, compiled by treecomp for {module.target}. "
        f"Link with {module.object_file_name} and {c_library}."
    )
    macros = f"""
#define {name.upper()}_FEATURES {module.schema.feature_count} /* Values in a row. */
#define {name.upper()}_OUTPUTS {module.plan.width(raw=False)} /* Predictions for a row. */
#define {name.upper()}_RAW_OUTPUTS {module.plan.width(raw=True)} /* Raw scores for a row. */"""
    has_hashes = bool(features_with_hash_codes(module.model))
    predictors = "\n".join(
        scoring_signature(row_type).c_declaration(f"{name}_predict{end}")
        for end, row_type in row_types(has_hashes).items()
    )
    functions = f"""\
/* 1 if this CPU and its operating system can run the model, else 0. */
{SUPPORTED.c_declaration(f"{name}_supported")}

/* Score `count` consecutive rows, and write each row's predictions to `out`; its raw scores, if `raw` is
 * not 0. `out` must not overlap `rows`. Returns one of the statuses above. Safe from any thread. */
{predictors}"""
    if has_hashes:
        functions += (
            f"\n\n/* What a row holds for a label, in UTF-8. */\n{CODE.c_declaration(f'{name}_code')}"
        )
    return frame_header(name, title, macros, functions, _notes(module.model))


def example(module: Module) -> str:
    name = module.name
    inputs = f"{name}_example.c {module.object_file_name}"
    is_windows = module.target.object_format is ObjectFormat.COFF
    commands = f"cl {inputs} && {name}_example" if is_windows else f"cc {inputs} -lm && ./a.out"
    return _EXAMPLE.substitute(name=name, NAME=name.upper(), target=module.target, build_and_run=commands)


def _notes(model: StoredModel) -> Iterator[str]:
    """Yield lines on what a caller must know to fill a row."""
    schema = model.schema
    also = "" if schema.missing_value is None else f", or {schema.missing_value!r},"
    yield f"Pass NaN{also} for a missing value."
    yield "The columns are those of the training data, in order."
    known = known_labels(schema)
    codings = own_codings(model, known or {})
    unplaced = (schema.category_labels or ()) if known is None else ()  # Lists whose columns are unknown.
    categorical = {*schema.categorical_features, *codings}
    for column in range(schema.feature_count) if schema.feature_names else sorted(categorical):
        name = f" {quoted(schema.feature_names[column])}" if schema.feature_names else ""
        if column in schema.dropped_features:
            yield f"  [{column}]{name}: not read."
        elif coding := codings.get(column):
            otherwise = ", or NaN for one that is not listed" if coding.unseen is None else ""
            yield f"  [{column}]{name}: a category. Pass its code{otherwise}:"
            yield from code_notes(coding)
        elif column in categorical:
            yield f"  [{column}]{name}: a category. Pass the code that it had in training."
        else:
            yield f"  [{column}]{name}"
    for number, column_labels in enumerate(unplaced, 1):
        yield f"The training frame's category column {number} of {len(unplaced)} takes these codes, else NaN:"
        yield from code_notes(Coding(column_labels or ()))


def code_notes(coding: Coding) -> Iterator[str]:
    if coding.adds_hash:
        yield "      It is made from a hash of the text. Call the function whose name ends in _code."
    else:
        for code, label in zip(coding.codes, coding.labels, strict=True):
            yield f"      {code} = {quoted(label)}"
        if coding.unseen is not None:
            yield f"      {coding.unseen:.10g} = any other label"
    if coding.null is not None:
        yield f"      {coding.null:.10g} = a missing value, in place of NaN"


def quoted(label: Label) -> str:
    """Return a label as JSON, with nothing that could open or end a comment, or make a trigraph."""
    text = json.dumps(label, ensure_ascii=not str(label).isprintable())
    return text.replace("*", "\\u002a").replace("??", "?\\u003f")
