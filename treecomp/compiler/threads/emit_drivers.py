"""The sharing drivers, which cut a call's rows into pieces and run a model's own driver on each.

Pieces come in *rounds* of one for each thread. A round takes about half of the rows that are left, in whole
tiles, as in the factoring of Hummel, Schonberg and Flynn. So most rows are in long pieces, yet the threads
end together. The last round shares out evenly what is left. For two threads and 5,000 rows, in tiles of 512:

    1024, 1024,   512, 512,   968, 960
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from treecomp.compiler.interface import COLUMN, DRIVER, MATRIX_DRIVER, SPARSE_TYPE
from treecomp.compiler.llvm.function import Argument, Function, subroutine
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64, PointerTo
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.tables import record
from treecomp.compiler.threads.tables import DO_PIECE, RUN_JOB, SHARING

_ROWS_AT_ONCE = 8  # A piece of the last round has a multiple of this.


def emit_sharing_drivers(module: ir.Module, run_job: str) -> None:
    """Emit `run_job`_driver and `run_job`_matrix."""
    with _sharing(module, f"{run_job}_matrix", MATRIX_DRIVER, run_job) as piece:
        address = piece.call.address + piece.first_row * piece.call.row_stride
        piece.f.finish(piece.run(piece.sharing.matrix_driver, address=address))

    with _sharing(module, f"{run_job}_driver", DRIVER, run_job) as piece:
        f = piece.f
        column_count = piece.sharing.column_count
        margins = Pointer.from_address(piece.call.margins + piece.first_row * piece.sharing.margin_stride)
        with scratch(f, {"columns": (COLUMN, column_count)}) as memory:
            with f.range(0, column_count) as index:
                column = Pointer.from_address(piece.call.columns, COLUMN).at(index)
                _skip_rows(column, piece.first_row, memory.columns.at(index))
            status = piece.run(piece.sharing.driver, columns=memory.columns, margins=margins)
        f.finish(status)


@contextmanager
def _sharing(module: ir.Module, name: str, signature: Signature, run_job: str) -> Iterator[_Piece]:
    """Emit a driver that stores its arguments and runs a job on them. The body emits that job's DO_PIECE."""
    layout = record(**dict.fromkeys(signature.parameters, "<i8"))
    do_piece = Function(module, f"{name}_piece", DO_PIECE)
    do_piece.make_internal()
    yield _Piece(do_piece, do_piece.arguments.context.cast(layout).at(0), signature)

    f = Function(module, name, signature)
    call = f.stack(layout, 1)
    for parameter, value in vars(f.arguments).items():
        call.at(0).field(parameter)[0] = value.address() if isinstance(value, Pointer) else value
    sharing = f.arguments.tables.cast(SHARING).at(0)
    threads = sharing.threads
    piece_count = f.variable(0)
    rows_left = f.variable(f.arguments.row_count)
    with f.loop() as rounds:
        rounds.break_unless(rows_left.value > 0)
        rows_left.value -= threads * _piece_rows(f, sharing=sharing.pointer, rows_left=rows_left.value)
        piece_count.value += threads
    status = f.call(
        run_job,
        RUN_JOB,
        pool=sharing.pool,
        do_piece=f.address_of(do_piece.name, DO_PIECE),
        context=call.address(),
        piece_count=piece_count.value,
        helpers_wanted=threads - 1,
    )
    f.finish(status)


class _Piece:
    """Emits the start of a DO_PIECE, which finds its rows. `call` has the sharing driver's arguments."""

    def __init__(self, f: Function, call: Record, signature: Signature) -> None:
        self.f = f
        self.call = call
        self._signature = signature
        self.sharing = Pointer.from_address(call.tables, SHARING).at(0)
        threads = self.sharing.threads
        rows_left = f.variable(call.row_count)
        earlier_pieces = f.variable(f.arguments.piece)
        with f.loop() as rounds:
            length = _piece_rows(f, sharing=self.sharing.pointer, rows_left=rows_left.value)
            rows_left.value -= length * earlier_pieces.value.at_most(threads)
            rounds.break_unless(earlier_pieces.value >= threads)
            earlier_pieces.value -= threads
        f.finish_if(rows_left.value <= 0, 0)
        self.first_row = call.row_count - rows_left.value
        self._row_count = length.at_most(rows_left.value)

    def run(self, driver: Value, **own_arguments: Argument) -> Value:
        """Call the model's driver on the piece's rows. What is not given here is as in the whole call."""
        words = {name: self.call.load(name) for name in self._signature.parameters}
        words["tables"] = self.sharing.tables
        words["row_count"] = self._row_count
        words["out"] += self.first_row * self.sharing.out_stride
        arguments: dict[str, Argument] = {
            name: Pointer.from_address(words[name]) if isinstance(type, PointerTo) else words[name]
            for name, type in self._signature.parameters.items()
        }
        status: Value = self.f.call(driver, self._signature, **(arguments | own_arguments))
        return status


@subroutine(Signature(I64, sharing=PointerTo(SHARING), rows_left=I64))
def _piece_rows(f: Function) -> None:
    """Return the length of the next round's pieces."""
    sharing = f.arguments.sharing.at(0)
    even_share = (f.arguments.rows_left + sharing.threads - 1) / sharing.threads
    tile_count = even_share / 2 / sharing.tile_rows
    f.finish_if(tile_count == 0, even_share.rounded_up(_ROWS_AT_ONCE))
    f.finish(tile_count * sharing.tile_rows)


def _skip_rows(column: Record, row_count: Value, copy: Record) -> None:
    """Copy a COLUMN, so that it starts that many rows later."""
    is_sparse = column.type == SPARSE_TYPE
    copy.store(
        address=is_sparse.select(column.address, column.address + row_count * column.stride),
        stride=is_sparse.select(column.stride + row_count, column.stride),
        type=column.type,
        validity=(column.validity != 0).select(column.validity + row_count, 0),
    )
