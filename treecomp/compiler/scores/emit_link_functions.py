"""From raw scores to predictions, operation for operation as the trainers compute them.

Sums are held output by output, and results row by row. For two rows and the sigmoid:

    sums  0.0 2.0 | -2.0 0.0      out  0.5 0.12 | 0.88 0.5

`exp` and `log1p` have the bits of the C library's, which the trainers call too. See `emit_exp.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F32, F64, I64, POINTER, U64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.scores.emit_exp import has_known_exp, libm, vector_exp
from treecomp.compiler.table_view import TableView
from treecomp.forest import Link

LINK = Signature(
    tables=POINTER,
    sums=POINTER,  # They are overwritten.
    output_stride=I64,  # From one output's sums to the next.
    row_count=I64,
    out=POINTER,
    raw=I64,  # Whether to store the sums as they are.
    iteration_count=I64,  # What an averaged model divides by.
)

_ROWS_AT_ONCE = 8
_FEWEST_ROWS_IN_VECTOR = 4  # Fewer are quicker one by one.
_TRANSPOSED_ROWS = 32  # Their results stay in the first-level cache until all outputs are in.
_MAX_FLOAT32_EXPONENT = 88.7  # XGBoost's sigmoid stops here, short of float32's overflow.
_LEAST_EXPECTILE_GAP = 1e-6
_VECTOR_LINKS = Link.SIGMOID, Link.EXP, Link.WIDE_EXP  # They need nothing of the C library but `exp`.


@defines(LINK)
def emit_link(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    model = TableView(args.tables, ModelTables)
    sum_type = Type.of(config.precision)
    sums = args.sums.cast(sum_type)
    out = args.out.cast(sum_type)
    output_count = model.output_count

    with f.when(args.raw == 0):
        with f.when(model.is_averaged != 0), f.range(0, output_count) as output:
            for scores in _each_vector_of_rows(f, sums + output * args.output_stride):
                scores[0] /= args.iteration_count.to(sum_type)
        if config.link is Link.ARGMAX:
            with f.range(0, args.row_count) as row:
                out[row] = _first_maximum(f, sums + row, args.output_stride, output_count).to(sum_type)
            f.finish()
        elif config.link is Link.SOFTMAX:
            _softmax(f, sums, output_count)
        elif config.link not in (Link.IDENTITY, *_WHOLE_ROW_LINKS):
            _link_each_score(f, config.link, sums, output_count, model.link_scale.to(sum_type))

    _store_by_row(f, sums, output_count, out)
    if link_whole_row := _WHOLE_ROW_LINKS.get(config.link):
        with f.when(args.raw == 0), f.range(0, args.row_count) as row:
            link_whole_row(f, out + row * output_count, output_count)


def _store_by_row(f: Function, sums: Pointer, output_count: Value, out: Pointer) -> None:
    args = f.arguments
    vector_rows = (output_count == 1).select(args.row_count & -_ROWS_AT_ONCE, 0)
    with f.range(0, vector_rows, _ROWS_AT_ONCE) as row:
        out.store_vector(row, sums.load_vector(row, _ROWS_AT_ONCE))
    with (
        f.range(vector_rows, args.row_count, _TRANSPOSED_ROWS) as first_row,
        f.range(0, output_count) as output,
        f.range(first_row, (first_row + _TRANSPOSED_ROWS).at_most(args.row_count)) as row,
    ):
        out[row * output_count + output] = sums[output * args.output_stride + row]


def _link_each_score(f: Function, link: Link, sums: Pointer, output_count: Value, scale: Value) -> None:
    """Apply, in place, a link that takes one score at a time."""
    args = f.arguments

    def link_with_library(score: Pointer) -> None:
        score[0] = _linked(f, link, score[0], scale, partial(libm, f, "exp"))

    with f.range(0, output_count) as output:
        scores = sums + output * args.output_stride
        vector_rows = f.variable(0)
        if link in _VECTOR_LINKS and f.is_linux:
            exp_type = F64 if link is Link.WIDE_EXP else scale.type
            with f.when(_vector_rows(f) > 0), f.when(has_known_exp(f, exp_type)):
                vector_rows.value = _vector_rows(f).at_most(args.row_count)
                with f.pieces(vector_rows.value, U64.bits) as (first_row, row_count):
                    doubtful_rows = _link_vectors(f, link, scores + first_row, row_count, scale)
                    for row in _each_set_bit(f, doubtful_rows):
                        link_with_library(scores + first_row + row)
        with f.range(vector_rows.value, args.row_count) as row:
            link_with_library(scores + row)


def _link_vectors(f: Function, link: Link, scores: Pointer, row_count: Value, scale: Value) -> Value:
    """Link up to 64 rows' scores. Return a bit for each whose `exp` was doubtful, and that is as it was."""
    doubtful_rows = f.variable(f.constant(0, U64))
    with f.range(0, row_count, _ROWS_AT_ONCE) as row:
        is_doubtful = f.variable(f.constant(0, BOOL * _ROWS_AT_ONCE))

        def exp(exponents: Value) -> Value:
            powers, is_doubtful.value = vector_exp(f, exponents)
            return powers

        raw_scores = scores.load_vector(row, _ROWS_AT_ONCE)
        linked = _linked(f, link, raw_scores, raw_scores.like(scale), exp)
        scores.store_vector(row, is_doubtful.value.select(raw_scores, linked))
        doubtful_rows.value |= is_doubtful.value.view(Type("u", _ROWS_AT_ONCE)).to(U64) << row
    return doubtful_rows.value & (f.constant(-1, U64) >> (-row_count & (U64.bits - 1)))


def _each_set_bit(f: Function, bits: Value) -> Iterator[Value]:
    """Yield the position of each set bit to a `for`."""
    left = f.variable(bits)
    with f.loop() as loop:
        loop.break_unless(left.value != 0)
        yield left.value.intrinsic("cttz", f.constant(1, BOOL))
        left.value &= left.value - 1


def _linked(f: Function, link: Link, score: Value, scale: Value, exp: Callable[[Value], Value]) -> Value:
    match link:
        case Link.SIGNED_SQUARE:
            sign = (score > 0).to(score.type) - (score < 0).to(score.type)
            return sign * score * score
        case Link.SIGMOID:
            exponent = -scale * score
            if score.type.scalar == F32:
                exponent = score.like(_MAX_FLOAT32_EXPONENT).at_most(exponent)  # NaN stays NaN.
            return score.like(1) / (exp(exponent) + 1)
        case Link.EXP:
            return exp(score)
        case Link.WIDE_EXP:
            return exp(score.to(F64)).to(score.type.scalar)
        case Link.SOFTPLUS:
            return libm(f, "log1p", exp(score))
        case Link.ROUNDED_SOFTPLUS:
            return libm(f, "log1p", (exp(score) + 1) - 1)
        case Link.HINGE:
            return (score > 0).to(score.type)
        case _:
            assert link is Link.ISOLATION
            return -libm(f, "exp2", -(scale == 0).select(score.like(1), score / scale))


def _first_maximum(f: Function, scores: Pointer, stride: Index, count: Value) -> Value:
    """Return the index of the first of the greatest scores."""
    best_output = f.variable(0)
    maximum = f.variable(scores[0])
    with f.range(1, count) as output:
        score = scores[output * stride]
        best_output.value = (score > maximum.value).select(output, best_output.value)
        maximum.value = score.at_least(maximum.value)
    return best_output.value


def _softmax(f: Function, sums: Pointer, output_count: Value) -> None:
    """Apply the softmax in place."""
    args = f.arguments

    def each_output(scores: Pointer) -> Iterator[Pointer]:
        with f.range(0, output_count) as output:
            yield scores.plus_bytes(output * args.output_stride * sums.element.itemsize)

    for scores in _each_vector_of_rows(f, sums):
        maximum = f.variable(scores[0])
        for score in each_output(scores):
            maximum.value = score[0].at_least(maximum.value)
        for score in each_output(scores):
            score[0] -= maximum.value
    _link_each_score(f, Link.EXP, sums, output_count, scale=sums[0].like(1))
    for powers in _each_vector_of_rows(f, sums):
        total = f.variable(powers[0].to(F64).like(0))
        for power in each_output(powers):
            total.value += power[0].to(F64)
        for power in each_output(powers):
            power[0] /= total.value.to(power[0].type.scalar)


def _vector_rows(f: Function) -> Value:
    """Count the rows that are taken in vectors. The last vector may have spare sums past the rows."""
    args = f.arguments
    rows: Value = (args.row_count + (_ROWS_AT_ONCE - _FEWEST_ROWS_IN_VECTOR)).at_most(args.output_stride)
    return rows & -_ROWS_AT_ONCE


def _each_vector_of_rows(f: Function, sums: Pointer) -> Iterator[Pointer]:
    """Yield the sums from a row on to a `for`: as vectors of several rows, then for single ones."""
    with f.range(0, _vector_rows(f), _ROWS_AT_ONCE) as row:
        yield (sums + row).as_vectors(_ROWS_AT_ONCE)
    with f.range(_vector_rows(f), f.arguments.row_count) as row:
        yield sums + row


def _sort(f: Function, scores: Pointer, count: Value) -> None:
    """Sort by insertion: rows are short, and quantiles are nearly in order."""
    with f.range(1, count) as output:
        score = scores[output]
        index = f.variable(output)
        with f.loop() as loop:
            loop.break_unless(index.value > 0)
            loop.break_unless(score < scores[index.value - 1])
            scores[index.value] = scores[index.value - 1]
            index.value -= 1
        scores[index.value] = score


def _expectiles(f: Function, scores: Pointer, count: Value) -> None:
    with f.range(1, count) as output:
        score = scores[output]
        softplus = score.at_least(0) + libm(f, "log1p", libm(f, "exp", -abs(score)))
        scores[output] = scores[output - 1] + (softplus + _LEAST_EXPECTILE_GAP)


def _variances(f: Function, scores: Pointer, count: Value) -> None:
    with f.range(1, count) as output:
        scores[output] = libm(f, "exp", scores[output] * 2)


_WHOLE_ROW_LINKS = {Link.SORT: _sort, Link.EXPECTILES: _expectiles, Link.VARIANCE: _variances}
