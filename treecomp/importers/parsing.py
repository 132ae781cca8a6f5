"""Find the family that a model's bytes belong to, by their content, and have it parse them."""

from __future__ import annotations

from dataclasses import replace

from treecomp.errors import InputError, ModelError, listed, naming
from treecomp.forest import Forest
from treecomp.forest.schema import stored_name
from treecomp.importers import documents, ubjson
from treecomp.importers.families import document_formats, format_of_document
from treecomp.importers.fields import Fields
from treecomp.importers.formats import HEAD_SIZE, format_of_file, unpack
from treecomp.importers.missing import same_marker
from treecomp.importers.other_files import refuse_other_file, refuse_other_json
from treecomp.importers.packages import refuse_archive
from treecomp.importers.refusals import NOT_A_MODEL
from treecomp.importers.source import Source


def import_forest(source: Source) -> Forest:
    """Parse a model of any supported format. For any other file, raise an error that says what it is."""
    with naming(source.name, ModelError):
        forest = _parse(unpack(source.data), source.options)
        if "signature_names" in source.options:
            forest = _with_signature(forest, source.options["signature_names"])
    marker = forest.schema.missing_value
    if "missing" in source.options and marker is None:
        raise InputError(
            f"{source.name}: {forest.schema.conventions.title} has no missing= option: it was trained with "
            f"{source.options['missing']!r} as a number like any other. Leave the option out. If those "
            "values were made NaN for training, do the same to the rows."
        )
    if "missing" in source.options and not same_marker(source.options["missing"], marker):
        raise InputError(
            f"missing={source.options['missing']!r} conflicts with missing={marker!r}, "
            f"which {source.name} holds. Leave the option out."
        )
    return forest


def _with_signature(forest: Forest, signature_names: list[str]) -> Forest:
    """Give a model without names those of its MLflow signature, by which MLflow orders a frame's columns."""
    schema = forest.schema
    names = tuple(stored_name(name, schema) for name in signature_names)
    if schema.feature_names is None:
        fits = len(set(names)) == len(names) == schema.feature_count
        return replace(forest, schema=replace(schema, feature_names=names)) if fits else forest
    # The other trainers match names themselves.
    if schema.library == "lightgbm" and names != schema.feature_names and {*names} == {*schema.feature_names}:
        raise ModelError(
            f"Its MLflow signature has the columns {listed(names)}, and it was trained on "
            f"{listed(schema.feature_names)}. MLflow would give it them in the wrong order. Log it with the "
            "signature of the training frame, or give this file instead of its folder."
        )
    return forest


def _parse(data: bytes, options: Fields) -> Forest:
    if file_format := format_of_file(data):
        return file_format.parse(data, options)

    head = data[:HEAD_SIZE]
    if ubjson.starts_as_object(head):
        return _parse_document(ubjson.read_object(data), options)
    refuse_other_json(head)
    if documents.starts_as_object(head):
        array_keys = [key for document_format in document_formats() for key in document_format.array_keys]
        return _parse_document(documents.read_object(data, array_keys), options)

    refuse_archive(data)
    refuse_other_file(head)
    raise ModelError(NOT_A_MODEL)


def _parse_document(document: Fields, options: Fields) -> Forest:
    document_format = format_of_document(document)
    if document_format is None:
        raise ModelError(NOT_A_MODEL)
    return document_format.parse(document, options)
