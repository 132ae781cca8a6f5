"""The C text that goes with a library: its header and an example."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from string import Template

from treecomp.exporting.c_sources import code_notes, frame_header, quoted
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import (
    INTERFACE_VERSION,
    INVALID_ARGUMENT,
    Declaration,
    Predictor,
    descriptors,
    predictors,
)
from treecomp.targets import ObjectFormat

_EXAMPLE = Template("""\
/* Scores the row that its arguments give, as FEATURE=VALUE. Other features are missing values.
 * $build */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "$name.h"

/* Returns 0 if the argument names no feature. */
static int set_feature(double *row, const char *argument) {
    size_t feature;
    for (feature = 0; feature < ${name}_feature_count(); feature++) {
        const char *name = ${name}_feature_name(feature);
        size_t length = strlen(name);
        if (strncmp(argument, name, length) == 0 && argument[length] == '=') {
            row[feature] = ${name}_code(feature, argument + length + 1);
            return 1;
        }
    }
    return 0;
}

int main(int argc, char **argv) {
    double *row = (double *)malloc(${name}_feature_count() * sizeof(double));
    double *out = (double *)malloc(${name}_output_count() * sizeof(double));
    size_t index;
    int argument, status;

    if (!row || !out)
        return 1;
    for (index = 0; index < ${name}_feature_count(); index++)
        row[index] = ${name}_code(index, NULL); /* A missing value. */
    for (argument = 1; argument < argc; argument++) {
        if (!set_feature(row, argv[argument])) {
            fprintf(stderr, "%s names no feature. $name.h lists them.\\n", argv[argument]);
            return 1;
        }
    }
    status = $predict;
    if (status != TREECOMP_OK) {
        fprintf(stderr, "Scoring failed with status %d. $name.h lists them.\\n", status);
        return 1;
    }
    for (index = 0; index < ${name}_output_count(); index++)
        printf("%.17g\\n", out[index]);
    free(row);
    free(out);
    return 0;
}
""")

_LINK_OPTIONS = {
    ObjectFormat.ELF: " -Wl,-rpath,'$ORIGIN'",
    ObjectFormat.MACHO: " -Wl,-rpath,@executable_path",
    ObjectFormat.COFF: "",
}


def header(library: Library) -> str:
    name = library.name
    targets = ", ".join(map(library.target_name, library.targets))
    title = (
        f"{library.file_name}: compiled by treecomp for {targets}. "
        "Every function is safe from any thread. Texts are UTF-8."
    )
    macros = f"""\
#ifndef TREECOMP_INVALID_ARGUMENT
#define TREECOMP_INVALID_ARGUMENT {INVALID_ARGUMENT}
#define TREECOMP_INTERFACE_VERSION {INTERFACE_VERSION}
#endif

/* These hold for this export only. A program that is to load a retrained library must call the functions. */
#define {name.upper()}_FEATURES {len(library.row.columns)}
#define {name.upper()}_OUTPUTS {library.width(raw=False)}
#define {name.upper()}_RAW_OUTPUTS {library.width(raw=True)}"""
    functions = f"""\
{_declarations(name, descriptors(library.is_ensemble))}

/* The rest score `count` consecutive rows, in which NaN is a missing value. They write predictions to `out`,
 * or raw scores if `raw` is not 0, and return one of the statuses above. `out` must not overlap `rows`. */

{_declarations(name, predictors(library.is_ensemble))}"""
    return frame_header(name, title, macros, functions, _notes(library))


def example(library: Library) -> str:
    name = library.name
    predict = "predict_mean(row, 1, NULL, 0, out)" if library.is_ensemble else "predict(row, 1, 0, out)"
    build = f"cc {name}_example.c {library.file_name}{_LINK_OPTIONS[library.object_format]}"
    return _EXAMPLE.substitute(name=name, predict=f"{name}_{predict}", build=build)


def _declarations(name: str, declarations: Mapping[str, Declaration | Predictor]) -> str:
    return "\n".join(
        f"/* {each.comment} */\n{each.signature.c_declaration(f'{name}_{suffix}')}"
        for suffix, each in declarations.items()
    )


def _notes(library: Library) -> Iterator[str]:
    yield "The features of this export, with the codes of their labels:"
    for position, column in enumerate(library.row.columns):
        yield f"  [{position}] {quoted(column.name)}"
        if column.coding:
            yield from code_notes(column.coding)
    if library.member_names is not None:
        yield "Its members:"
        for index, member in enumerate(library.member_names):
            yield f"  [{index}] {quoted(str(member))}"
