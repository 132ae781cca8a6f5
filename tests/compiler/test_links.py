"""Links in vectors have the bits that calls of the C library's `exp` give."""

import ctypes
import functools
import platform
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.emulated.programs import Program
from tests.support.forests import assert_same_bits
from tests.support.targets import TARGETS
from treecomp import Target
from treecomp.compiler.llvm.backend import to_object
from treecomp.compiler.llvm.function import defines
from treecomp.compiler.llvm.module import emit_writable_word, render
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I32, I64, POINTER, Type
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.scores.emit_exp import has_known_exp, libm
from treecomp.compiler.scores.emit_link_functions import LINK, emit_link
from treecomp.compiler.tables import SECTION_BYTES
from treecomp.forest import Link
from treecomp.runtime.linking.linkers import link_object

PRECISIONS = "float32", "float64"
CALLS = Signature(values=POINTER, count=I64, out=POINTER, is_known=POINTER)
SCALE = 0.7
LIBRARY, LIBRARY_VERSION = platform.libc_ver()


@defines(CALLS)
def emit_calls(f, precision):
    """Call `exp` for each value, and store whether the library is the known one."""
    type = Type.of(precision)
    args = f.arguments
    with f.range(0, args.count) as index:
        args.out.cast(type)[index] = libm(f, "exp", args.values.cast(type)[index])
    args.is_known.cast(I32)[0] = has_known_exp(f, type).to(I32)


@functools.cache
def objects(target, link, precision):
    config = SimpleNamespace(link=link, precision=precision)
    emit = functools.partial(emit_link, name="linked", config=config)
    if link is None:
        emit = functools.partial(emit_calls, name="by_calls", precision=precision)
    target = Target.parse(target)
    return to_object(render([emit, emit_writable_word], target), target)


@functools.cache
def bound_calls(precision):
    return CALLS.bind(link_object(objects("native", None, precision), ["by_calls"], {})["by_calls"])


def library_exp(values):
    """Return the powers, and whether the library is the known one."""
    values = np.ascontiguousarray(values)
    out = np.empty_like(values)
    is_known = np.zeros(1, np.int32)
    bound_calls(values.dtype.name)(
        values=values.ctypes.data, count=values.size, out=out.ctypes.data, is_known=is_known.ctypes.data
    )
    return out, bool(is_known[0])


def model_tables(output_count):
    tables = np.zeros(SECTION_BYTES, np.uint8)
    ModelTables.section(tables)["output_count"] = output_count
    ModelTables.section(tables)["link_scale"] = SCALE
    return tables


def bound_link(target, link, precision, imports=None):
    """Return a function from scores by [row][output], and a stride for their sums, to predictions."""
    kernel = LINK.bind(link_object(objects(target, link, precision), ["linked"], imports or {})["linked"])

    def run(scores, stride):
        row_count, output_count = scores.shape
        tables = model_tables(output_count)
        sums = np.full((output_count + 1, stride), np.nan, precision)
        sums[:-1, :row_count] = scores.T
        sums[-1] = 3
        out = np.full((row_count + 1, output_count), 3, precision)
        pointers = {"tables": tables.ctypes.data, "sums": sums.ctypes.data, "out": out.ctypes.data}
        kernel(**pointers, output_stride=stride, row_count=row_count, raw=0, iteration_count=1)
        assert (sums[-1] == 3).all() and (out[-1] == 3).all()
        return out[:-1]

    return run


@np.errstate(all="ignore")
def expected(link, scores):
    dtype = scores.dtype
    if link is Link.EXP:
        return library_exp(scores)[0]
    if link is Link.WIDE_EXP:
        return library_exp(scores.astype("f8"))[0].astype(dtype)
    if link is Link.SIGMOID:
        exponents = dtype.type(-SCALE) * scores
        return 1 / (library_exp(np.minimum(exponents, 88.7) if dtype == "f4" else exponents)[0] + 1)
    powers = library_exp(scores - scores.max(axis=1, keepdims=True))[0]
    return powers / sum(powers.T.astype("f8")).astype(dtype)[:, None]


@functools.cache
def scores_of(precision, count):
    """Most are of everyday size. Some are tiny, and some have a subnormal or infinite `exp`."""
    generator = np.random.default_rng(0)
    largest = 110 if precision == "float32" else 760
    sizes = generator.choice([1e-17, 1e-7, 1e-3, 1, 1, 12, 12, 12, largest], count)
    scores = generator.uniform(-1, 1, count) * sizes
    scores[:8] = 0, -0.0, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-42
    return scores.astype(precision)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("target", TARGETS)
def test_exp_of_millions_of_values(target, precision):
    scores = scores_of(precision, 3_000_000)[:, None]
    assert_same_bits(bound_link(target, Link.EXP, precision)(scores, len(scores)), expected(Link.EXP, scores))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("link", [Link.SIGMOID, Link.SOFTMAX, Link.WIDE_EXP])
def test_links_of_any_count_of_rows(link, precision):
    run = bound_link("native", link, precision)
    scores = scores_of(precision, 1_000_000).reshape(-1, 5)
    wanted = expected(link, scores)
    assert_same_bits(run(scores, len(scores)), wanted)
    for count in range(1, 140):
        for stride in (count, count + -count % 8):
            assert_same_bits(run(scores[:count], stride), wanted[:count])


@pytest.mark.skipif(LIBRARY != "glibc" or int(LIBRARY_VERSION.split(".")[1]) < 28, reason="needs glibc 2.28")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_glibc_is_known(precision):
    """The other tests would pass without vectors."""
    assert library_exp(np.zeros(1, precision))[1]


@pytest.mark.skipif(sys.platform != "linux", reason="only code for Linux has a vector exp")
@pytest.mark.parametrize(("precision", "type"), [("float32", ctypes.c_float), ("float64", ctypes.c_double)])
def test_another_library_is_called_for_every_value(precision, type):
    other_exp = ctypes.CFUNCTYPE(type, type)(lambda exponent: 2 ** (exponent / np.log(2)))
    address = ctypes.cast(other_exp, ctypes.c_void_p).value
    run = bound_link("native", Link.EXP, precision, {"expf" if precision == "float32" else "exp": address})
    scores = np.linspace(-30, 30, 20_000).astype(precision)
    wanted = np.array([other_exp(score) for score in scores.tolist()], precision)
    assert (wanted != library_exp(scores)[0]).any()
    assert_same_bits(run(scores[:, None], len(scores))[:, 0], wanted)


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
def test_exp_on_aarch64(tmp_path, precision):
    target = "aarch64@linux"
    scores = scores_of(precision, 1_000_000)
    program = Program(tmp_path, Target.parse(target))
    program.link(objects(target, None, precision))
    program.link(objects(target, Link.EXP, precision))
    wanted, found = (program.result(scores.shape, precision) for _ in range(2))
    is_known = program.result((), np.int32)
    sums = program.address(scores)
    program.call("by_calls", sums, len(scores), wanted, is_known)
    program.call("linked", program.address(model_tables(1)), sums, len(scores), len(scores), found, 0, 1)
    results = program.run_on_aarch64()
    assert results[is_known]
    assert_same_bits(results[found], results[wanted])
