"""Call a function on a range of things, such as rows, which threads take in pieces.

Pieces come in *rounds* of one for each thread. A round takes about half of what is left, in whole *units*,
as in the factoring of Hummel, Schonberg and Flynn. So most things are in long pieces, yet the threads end
together. The last round shares out evenly what is left. For two threads and 5,000 rows, in units of 512:

    1024, 1024,   512, 512,   968, 960
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.compiler.llvm.function import Argument, Function, subroutine
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64, PointerTo
from treecomp.compiler.llvm.values import Value, coerce
from treecomp.compiler.tables import record
from treecomp.compiler.threads.tables import DO_PIECE, RUN_JOB, THREADS

_LEAST_STEP = 8  # A piece of the last round has a multiple of this, unless the unit is 1.


def call_in_pieces(
    f: Function, callee: str, signature: Signature, threads: Pointer, unit: Index, /, **arguments: Argument
) -> Value:
    """Call as `Function.forward` does, once for each piece, and return the statuses, joined.

    The callee's parameters `first` and `count` give the range. `threads` is a THREADS, or null for one call.
    `unit` is 1 or at least 8. A module may have one such call for each callee.
    """
    arguments = {
        name: value for name, value in vars(f.arguments).items() if name in signature.parameters
    } | arguments
    words = {name: _as_word(f, value) for name, value in arguments.items()}
    status = f.variable(0)
    with f.if_else(threads.address() == 0) as (alone, together):
        with alone:
            status.value = f.call(callee, signature, **arguments)
        with together:
            thread_count = threads.at(0).count
            unit = coerce(f.builder, unit, I64)
            call = f.stack(_call_record(signature), 1)
            call.at(0).store(**words, thread_count=thread_count, unit=unit)
            do_piece = Function(f.raw.module, f"{callee}_piece", DO_PIECE)
            _emit_piece(do_piece, callee, signature)

            piece_count = f.variable(0)
            left = f.variable(words["count"])
            with f.loop() as rounds:
                rounds.break_unless(left.value > 0)
                left.value -= thread_count * _piece_length(
                    f, left=left.value, thread_count=thread_count, unit=unit
                )
                piece_count.value += thread_count
            status.value = f.call(
                threads.at(0).run_job,
                RUN_JOB,
                pool=threads.at(0).pool,
                do_piece=f.address_of(do_piece.name, DO_PIECE),
                context=call.address(),
                piece_count=piece_count.value,
                helpers_wanted=thread_count.at_most(words["count"]) - 1,
            )
    joined: Value = status.value
    return joined


def only_if(condition: Value, threads: Pointer) -> Pointer:
    """Return the threads if the work is worth waking them for, and otherwise null."""
    return Pointer.from_address(condition.select(threads.address(), 0), THREADS)


def _call_record(signature: Signature) -> np.dtype[Any]:
    return record(**dict.fromkeys([*signature.parameters, "thread_count", "unit"], "<i8"))


def _as_word(f: Function, argument: Argument) -> Value:
    if isinstance(argument, int):
        return f.constant(argument)
    return argument.address() if isinstance(argument, Pointer) else argument.view(I64)


def _emit_piece(f: Function, callee: str, signature: Signature) -> None:
    """Emit a DO_PIECE, which goes through the rounds to find its range."""
    f.make_internal()
    call = f.arguments.context.cast(_call_record(signature)).at(0)
    left = f.variable(call.count)
    earlier_pieces = f.variable(f.arguments.piece)
    with f.loop() as rounds:
        length = _piece_length(f, left=left.value, thread_count=call.thread_count, unit=call.unit)
        left.value -= length * earlier_pieces.value.at_most(call.thread_count)
        rounds.break_unless(earlier_pieces.value >= call.thread_count)
        earlier_pieces.value -= call.thread_count
    f.finish_if(left.value <= 0, 0)
    arguments: dict[str, Argument] = {
        name: Pointer.from_address(call.load(name))
        if isinstance(type, PointerTo)
        else call.load(name).view(type)
        for name, type in signature.parameters.items()
    }
    arguments |= {"first": call.first + call.count - left.value, "count": length.at_most(left.value)}
    f.finish(f.call(callee, signature, **arguments))


@subroutine(Signature(I64, left=I64, thread_count=I64, unit=I64))
def _piece_length(f: Function) -> None:
    """Return the length of the next round's pieces."""
    args = f.arguments
    even_share = (args.left + args.thread_count - 1) / args.thread_count
    unit_count = even_share / 2 / args.unit
    step = args.unit.at_most(_LEAST_STEP)
    f.finish_if(unit_count == 0, (even_share + step - 1) & -step)
    f.finish(unit_count * args.unit)
