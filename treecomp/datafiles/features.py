"""Turn a file's columns into the numbers and categories that the models take."""

from collections.abc import Callable, Sequence
from functools import cache

import pyarrow as pa

from treecomp.datafiles.csv.clean import Conversion
from treecomp.datafiles.file_rows import FileLabels, FileRows
from treecomp.datafiles.hashed_labels import HashSpeller
from treecomp.datafiles.labels import LabelReader
from treecomp.datafiles.numbers import TRUTH_WORDS, NumberReader, is_value
from treecomp.datafiles.options import ReadOptions
from treecomp.datafiles.selection import Cells
from treecomp.errors import InputError
from treecomp.forest import Forest, Schema
from treecomp.inputs.content import Content, Kind
from treecomp.inputs.kinds.arrow import arrow_content
from treecomp.inputs.labels.owners import encodings_by_feature
from treecomp.inputs.labels.rule import Encoding, loose_text

_SAMPLED_CELLS = 1000  # Of a column, to tell whether it holds labels.


class FeatureReader:
    """Reads the files of a data set, one after another. Call `start_file` with the first batch of each."""

    def __init__(self, schemas: Sequence[Schema], options: ReadOptions, forests: Sequence[Forest]) -> None:
        """Prepare to read a data set. `forests` are those of the models that hash their labels."""
        self._schemas = schemas
        self._forests = forests
        self._options = options
        # What must hold from file to file, by the column's name for the models.
        self._dictionaries: dict[str, pa.Array] = {}
        self._text_holds_codes: dict[str, bool] = {}
        self._shared_readers: dict[tuple[str, tuple[Encoding, ...], bool], LabelReader] = {}

    def start_file(self, first: Cells) -> None:
        """Settle how each column of a file is read, from its first batch."""
        self.misfits = dict(first.selection.misfits)  # And the members that cannot read the columns' types.
        self._numbers = NumberReader(self._options.decimal, expects_point=first.delimiter != ";")
        self._number_columns: set[int] = set()  # Those that some model takes for plain numbers.
        self._label_readers = self._find_label_columns(first)
        self._first_cells = first
        self._csv_types: dict[int, pa.DataType] | None = None

    def conversion(self) -> Conversion:
        """Return how Arrow can convert the rest of a CSV file, going by its first batch."""
        if self._csv_types is None:
            self._csv_types = {}
            selection = self._first_cells.selection
            for column in set(selection.inputs.values()) - selection.verbatim:
                if column in self._label_readers:
                    if column not in self._number_columns:
                        self._csv_types[column] = pa.dictionary(pa.int32(), pa.string())
                elif self._numbers.are_plain(self._first_cells.columns[column]):
                    self._csv_types[column] = pa.float64()
        return Conversion(self._csv_types, self._numbers.arrow_mark)

    def read(self, cells: Cells) -> FileRows:
        selection = cells.selection
        arrays = {column: cells.columns[column] for column in selection.inputs.values()}
        numeric_text = {
            column: array.cast(pa.string())
            for column, array in arrays.items()
            if arrow_content(array.type) is Kind.TEXT
            and (column not in self._label_readers or column in self._number_columns)
        }
        stored_text = [text for column, text in numeric_text.items() if column not in selection.partitions]
        self._numbers.learn_mark(stored_text)
        labels = {}
        for name, column in selection.inputs.items():
            array = arrays[column]
            where = cells.where(column)
            numbers = self.number_reader(cells, column)
            if column in self._label_readers:
                is_doubtful = cells.null_may_be_text and column not in selection.partitions
                reader = self._label_readers[column]
                labels[name] = FileLabels(
                    reader.read(array, numbers, where, null_may_be_text=is_doubtful), where
                )
                if cells.has_lost_type(column) and reader.owner_is_doubtful:
                    arrays[column] = array.cast(pa.string())  # So that the models doubt it too.
                elif cells.has_lost_type(column) and not pa.types.is_dictionary(array.type):
                    arrays[column] = array.dictionary_encode()  # Its labels show that it was a category.
            elif pa.types.is_dictionary(array.type) and not self._keeps_order(array.dictionary, name):
                raise InputError(
                    f"{where(0)}: the categories change their order here, and the model stores no labels to "
                    "go by. Write the column as its training-time codes."
                )
            if column in numeric_text:
                arrays[column] = numbers.read(numeric_text[column], where)
        return FileRows(pa.table({name: arrays[column] for name, column in selection.inputs.items()}), labels)

    def number_reader(self, cells: Cells, column: int) -> NumberReader:
        """Return a column's reader. Programs name partitions, with a point whatever the files have."""
        return NumberReader(".") if column in cells.selection.partitions else self._numbers

    def _keeps_order(self, categories: pa.Array, name: str) -> bool:
        earlier = self._dictionaries.get(name, categories)
        self._dictionaries[name] = max(earlier, categories, key=len)
        return bool(earlier[: len(categories)].equals(categories[: len(earlier)]))

    def _find_label_columns(self, cells: Cells) -> dict[int, LabelReader]:
        header = cells.selection.header
        encodings: dict[int, dict[Encoding, None]] = {}
        texts_of = cache(lambda column: _first_texts(cells.columns[column]))
        is_routed = self._options.route is not None
        # A routed member's rows may all come later, so any member's label shows a column of labels.
        all_words = _words(self._schemas, cells) if is_routed else set()
        for index, (schema, columns) in enumerate(zip(self._schemas, cells.selection.features, strict=True)):
            if index in self.misfits:
                continue
            names = [header[column] if header else str(column + 1) for column in columns]
            contents = _contents(schema, cells, columns, texts_of, all_words or _words([schema], cells))
            try:
                by_feature = encodings_by_feature(schema, names, contents, self._options.unseen)
            except InputError as error:
                if not is_routed:
                    raise
                self.misfits[index] = str(error)
                continue
            for feature, column in enumerate(columns):
                if feature in by_feature and feature not in schema.dropped_features:
                    encodings.setdefault(column, {})[by_feature[feature]] = None
                elif feature not in schema.dropped_features:
                    self._number_columns.add(column)

        readers = {}
        for name, column in cells.selection.inputs.items():
            array = cells.columns[column]
            if column not in encodings or not isinstance(arrow_content(array.type), Kind):
                continue
            reader = self._label_reader(name, tuple(encodings[column]), cells, column)
            if self._holds_codes(name, array, reader):
                continue
            if column in self._number_columns and reader.has_words:
                raise InputError(
                    f"The models take both text and numbers in {cells.selection.describe(column)}, which a "
                    "file cannot tell apart. Score them one at a time, or from a data frame in Python."
                )
            readers[column] = reader
        return readers

    def _label_reader(
        self, name: str, encodings: tuple[Encoding, ...], cells: Cells, column: int
    ) -> LabelReader:
        """Return a column's reader. The files share it, so that it gives each warning once."""
        has_lost_type = cells.has_lost_type(column)
        key = (name, encodings, has_lost_type)
        if key not in self._shared_readers:
            columns_of = dict(zip(self._schemas, cells.selection.features, strict=True))
            hashing = [
                (forest, feature)
                for forest in self._forests
                for feature, feature_column in enumerate(columns_of[forest.schema])
                if feature_column == column and feature in forest.schema.hashed_features
            ]
            speller = HashSpeller(hashing, self._options.unseen) if hashing else None
            self._shared_readers[key] = LabelReader(encodings, speller, has_lost_type=has_lost_type)
        return self._shared_readers[key]

    def _holds_codes(self, name: str, array: pa.Array, reader: LabelReader) -> bool:
        """Return whether a column holds codes. For text, the first file with values decides for all.

        Otherwise "3" could be a code in one file and a label in another.
        """
        if arrow_content(array.type) is Kind.TEXT and array.null_count < len(array):
            return self._text_holds_codes.setdefault(name, reader.holds_codes(array))
        return reader.holds_codes(array)


def _words(schemas: Sequence[Schema], cells: Cells) -> set[str]:
    """Return the labels that cannot be mistaken for numbers in this kind of file."""
    lists = {labels for schema in schemas for labels in schema.category_labels or () if labels}
    words = {loose_text(label) for labels in lists for label in labels if isinstance(label, str)}
    return {word for word in words if word in TRUTH_WORDS or not is_value(word)} if cells.delimiter else words


def _contents(
    schema: Schema, cells: Cells, columns: Sequence[int], texts_of: Callable[[int], set[str]], words: set[str]
) -> list[Content]:
    """Return the types that a frame would have. Text counts as numbers, unless it shows some `words`."""
    lists = schema.category_labels or ()
    contents = [arrow_content(cells.columns[column].type) for column in columns]
    for feature, column in enumerate(columns):
        if contents[feature] is Kind.TEXT and feature not in schema.hashed_features:
            if None in lists and lists[feature] is None:  # Its labels are damaged, so any word will do.
                shows_labels = not all(map(is_value, texts_of(column)))
            else:
                shows_labels = bool(words) and not words.isdisjoint(texts_of(column))
            contents[feature] = Kind.TEXT if shows_labels else Kind.NUMBER
    return contents


def _first_texts(array: pa.Array) -> set[str]:
    return {loose_text(text) for text in array.drop_null()[:_SAMPLED_CELLS].unique().to_pylist()}
