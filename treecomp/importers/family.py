"""What a library must supply for treecomp to read its models.

Nothing here, or in a library's folder, imports the library itself: a model file is read without it.
Its classes are therefore named by strings, and recognised only once the user has imported them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from treecomp.forest import Array, Forest, Schema
from treecomp.importers.fields import Fields
from treecomp.importers.later_releases import LaterReleases
from treecomp.importers.refusals import Refusals
from treecomp.importers.wrappers import Saved, WrapperRules

ClassName = tuple[str, str]  # A module, and a class in it.


class FileFormat(NamedTuple):
    """A format that is recognised by its first bytes."""

    signature: bytes  # A regular expression.
    parse: Callable[[bytes, Fields], Forest]  # Takes the data and `Source.options`.


class DocumentFormat(NamedTuple):
    """A JSON or UBJSON document. All of those start alike, so it is recognised once it is decoded."""

    matches: Callable[[Fields], bool]
    parse: Callable[[Fields, Fields], Forest]  # Takes the document and `Source.options`.
    # Keys of long, flat lists of numbers. JSON's are left as text, for `columns` to parse in bulk.
    array_keys: tuple[str, ...] = ()


class Oracle(Protocol):
    """A model in the installed library. `treecomp verify` and `treecomp bench` compare with it."""

    caveat: str = ""  # What to tell the user if the answers differ.
    # A sentence for each thing that treecomp did to help the library, and that is therefore not checked.
    assistance: Sequence[str] = ()

    def predict(self, rows: Array, *, raw_score: bool) -> Array:
        """Return the answers that a compiled model must give. A wide model's rows are a CSR matrix."""

    def fastest_call(self, threads: int) -> Callable[[Array], object]:
        """Return the library's quickest way to predict, so that a race with it is fair."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Family:
    """The models of one library."""

    library: str  # The name that imports it. It is also `Schema.library`, the key of its `Conventions`.

    # Files. A library that has none makes up a format for the bytes that it saves of live objects.
    file_formats: tuple[FileFormat, ...] = ()
    document_formats: tuple[DocumentFormat, ...] = ()

    # Live objects.
    model_classes: Mapping[ClassName, Callable[[Any], Saved]] = field(default_factory=dict)  # How to save it.
    wrappers: WrapperRules | None = None
    later_releases: LaterReleases | None = None
    # Objects that hold several models, and how to list those for `compile_many`.
    collection_classes: Mapping[ClassName, Callable[[Any], list[Any]]] = field(default_factory=dict)

    # Lookalikes: the library's other objects and files, which users give in place of a model.
    training_data_classes: tuple[ClassName, ...] = ()
    other_classes: Mapping[ClassName, str] = field(default_factory=dict)  # What to do instead.
    other_files: Refusals = field(default_factory=dict)
    other_json: Refusals = field(default_factory=dict)  # Files that may start as a model's JSON does.

    # Takes the imported library, a model file's data and the forest that was parsed from it.
    load_oracle: Callable[[Any, bytes, Forest], Oracle] | None = None
    # Adds what an earlier release did not store about category labels. It may unpack the stored forest.
    upgrade_schema: Callable[[Schema, Callable[[], Forest]], Schema] | None = None
