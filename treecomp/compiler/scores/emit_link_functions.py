"""From raw scores to predictions, operation for operation as the trainers compute them.

Sums are held output by output, and results row by row. For two rows and the sigmoid:

    sums  0.0 2.0 | -2.0 0.0      out  0.5 0.12 | 0.88 0.5

`exp` and `log1p` are the C library's, which the trainers call too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import BOOL, F32, F64, I64, POINTER, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.table_view import TableView
from treecomp.forest import Link

LINK = Signature(
    tables=POINTER,
    sums=POINTER,
    output_stride=I64,  # From one output's sums to the next.
    row_count=I64,
    out=POINTER,
    raw=I64,  # Whether to store the sums as they are.
    iteration_count=I64,  # What an averaged model divides by.
)

_ROWS_AT_ONCE = 4
_TRANSPOSED_ROWS = 32  # Their results stay in the first-level cache until all outputs are in.
_MAX_FLOAT32_EXPONENT = 88.7  # XGBoost's sigmoid stops here, short of float32's overflow.
_LEAST_EXPECTILE_GAP = 1e-6


@defines(LINK)
def emit_link(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    model = TableView(args.tables, ModelTables)
    sum_type = Type.of(config.precision)
    sums = args.sums.cast(sum_type)
    out = args.out.cast(sum_type)
    output_count = model.output_count

    def store_each(transform: Callable[[Value], Value]) -> None:
        with (
            f.range(0, args.row_count, _TRANSPOSED_ROWS) as first_row,
            f.range(0, output_count) as output,
            f.range(first_row, (first_row + _TRANSPOSED_ROWS).at_most(args.row_count)) as row,
        ):
            out[row * output_count + output] = transform(sums[output * args.output_stride + row])

    keeps_sums = (model.is_averaged == 0) if config.link is Link.IDENTITY else f.constant(0, BOOL)
    with f.when((args.raw != 0) | keeps_sums):
        with f.when(output_count == 1):
            for row, scores in _each_vector_of_rows(f, sums):
                (out + row).cast(scores.element)[0] = scores[0]
            f.finish()
        store_each(lambda score: score)
        f.finish()
    with (
        f.when(model.is_averaged != 0),
        f.range(0, output_count) as output,
        f.range(0, args.row_count) as row,
    ):
        sums[output * args.output_stride + row] /= args.iteration_count.to(sum_type)

    if config.link is Link.SOFTMAX:
        _softmax(f, sums, output_count)
    if config.link is Link.ARGMAX:
        with f.range(0, args.row_count) as row:
            best_output = _first_maximum(f, sums + row, args.output_stride, output_count)
            out[row] = best_output.to(sum_type)
    else:
        scale = model.link_scale.to(sum_type)
        store_each(lambda score: _link_one_score(f, config.link, score, scale))
    if link_whole_row := _WHOLE_ROW_LINKS.get(config.link):
        with f.range(0, args.row_count) as row:
            link_whole_row(f, out + row * output_count, output_count)


def _libm(f: Function, name: str, argument: Value) -> Value:
    result: Value = f.call_external(f"{name}f" if argument.type == F32 else name, argument.type, argument)
    return result


def _link_one_score(f: Function, link: Link, score: Value, scale: Value) -> Value:
    match link:
        case Link.SIGNED_SQUARE:
            sign = (score > 0).to(score.type) - (score < 0).to(score.type)
            return sign * score * score
        case Link.SIGMOID:
            exponent = -scale * score
            if score.type == F32:
                exponent = score.like(_MAX_FLOAT32_EXPONENT).at_most(exponent)  # NaN stays NaN.
            return score.like(1) / (_libm(f, "exp", exponent) + 1)
        case Link.EXP:
            return _libm(f, "exp", score)
        case Link.WIDE_EXP:
            return _libm(f, "exp", score.to(F64)).to(score.type)
        case Link.SOFTPLUS:
            return _libm(f, "log1p", _libm(f, "exp", score))
        case Link.ROUNDED_SOFTPLUS:
            return _libm(f, "log1p", (_libm(f, "exp", score) + 1) - 1)
        case Link.HINGE:
            return (score > 0).to(score.type)
        case Link.ISOLATION:
            return -_libm(f, "exp2", -(scale == 0).select(score.like(1), score / scale))
        case _:
            return score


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
    """Apply the softmax in place. All but `exp` is done for several rows at once."""
    args = f.arguments

    def each_output(scores: Pointer) -> Iterator[Pointer]:
        with f.range(0, output_count) as output:
            yield scores.plus_bytes(output * args.output_stride * sums.element.itemsize)

    for _, scores in _each_vector_of_rows(f, sums):
        maximum = f.variable(scores[0])
        for score in each_output(scores):
            maximum.value = score[0].at_least(maximum.value)
        for score in each_output(scores):
            score[0] -= maximum.value
    for scores in each_output(sums):
        with f.range(0, args.row_count) as row:
            scores[row] = _libm(f, "exp", scores[row])
    for _, powers in _each_vector_of_rows(f, sums):
        total = f.variable(powers[0].to(F64).like(0))
        for power in each_output(powers):
            total.value += power[0].to(F64)
        for power in each_output(powers):
            power[0] /= total.value.to(power[0].type.scalar)


def _each_vector_of_rows(f: Function, sums: Pointer) -> Iterator[tuple[Value, Pointer]]:
    """Yield a row and the first output's sums from it on to a `for`: of several rows, then of single ones."""
    vector_rows = f.arguments.row_count & -_ROWS_AT_ONCE
    with f.range(0, vector_rows, _ROWS_AT_ONCE) as row:
        yield row, (sums + row).as_vectors(_ROWS_AT_ONCE)
    with f.range(vector_rows, f.arguments.row_count) as row:
        yield row, sums + row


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
        softplus = score.at_least(0) + _libm(f, "log1p", _libm(f, "exp", -abs(score)))
        scores[output] = scores[output - 1] + (softplus + _LEAST_EXPECTILE_GAP)


def _variances(f: Function, scores: Pointer, count: Value) -> None:
    with f.range(1, count) as output:
        scores[output] = _libm(f, "exp", scores[output] * 2)


_WHOLE_ROW_LINKS = {Link.SORT: _sort, Link.EXPECTILES: _expectiles, Link.VARIANCE: _variances}
