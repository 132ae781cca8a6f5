"""Loop over the stored entries of a CSR row, and find the column of each that the trees use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from treecomp.compiler.interface import CSR_MATRIX, ColumnType
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import F32, F64, I32, I64, U64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.sparse.tables import FEATURES_PER_WORD
from treecomp.compiler.table_view import TableView
from treecomp.forest import ZERO_BAND


class StoredEntry(NamedTuple):
    column: Value
    value: Value  # As float64.

    def is_missing(self, zero_is_missing: Value) -> Value:
        return self.value.is_nan() | ((zero_is_missing != 0) & (abs(self.value) <= ZERO_BAND))


class SparseInput:
    """Loads what it needs at once, since LLVM cannot tell that the kernels' stores leave it as it is."""

    def __init__(self, f: Function, columns: Pointer, sparse: TableView) -> None:
        self._f = f
        self._feature_words = sparse.feature_words
        self._word_count = sparse.word_count.to(U64)
        self._first_row = columns.at(0).stride
        matrix = Pointer.from_address(columns.at(0).address, CSR_MATRIX).at(0)
        self._entry_count = matrix.entry_count
        self._load_value = _numbers(f, matrix.values, matrix.value_type, F64)
        self._load_feature = _numbers(f, matrix.features, matrix.index_type, I64)
        self._load_row_start = _numbers(f, matrix.row_starts, matrix.index_type, I64)

    @contextmanager
    def used_entries(self, row: Value) -> Iterator[StoredEntry]:
        """Loop over a row's used entries. Whatever its indices, it reads only the matrix and the tables."""
        f = self._f
        start = self._load_row_start(self._first_row + row).at_least(0)
        stop = self._load_row_start(self._first_row + row + 1).at_most(self._entry_count)
        with f.range(start, stop) as index:
            feature = self._load_feature(index).to(U64)
            word_index = feature / FEATURES_PER_WORD
            with f.when(word_index < self._word_count):
                word = self._feature_words.at(word_index)
                used = word.load("used")
                bit = feature.like(1) << (feature & (FEATURES_PER_WORD - 1))
                with f.when((used & bit) != 0):
                    used_before = (used & (bit - 1)).intrinsic("ctpop").to(I64)
                    yield StoredEntry(word.first_column + used_before, self._load_value(index))


def _numbers(f: Function, address: Value, column_type: Value, wide: Type) -> Callable[[Value], Value]:
    """Return an emitter that loads from an array of 64-bit numbers, or of their 32-bit kind, by index."""
    narrow, wide_type = (F32, ColumnType.FLOAT64) if wide == F64 else (I32, ColumnType.INT64)
    is_wide = column_type == wide_type
    numbers = Pointer.from_address(address)

    def load(index: Value) -> Value:
        number = f.variable(f.constant(0, wide))
        for type in f.either(is_wide, wide, narrow):
            number.value = numbers.cast(type)[index].to(wide)
        return number.value

    return load
