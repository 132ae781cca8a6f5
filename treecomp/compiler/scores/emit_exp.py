"""`exp` of a vector, with the bits of the C library's, which the trainers call.

A good library errs by hardly over half a unit in the last place (ulp). So it rounds correctly, unless the
true value lies very near a tie between two floats. We compute some more bits than a result keeps, and round
twice: with a little *slack* added, and with it taken away. Where the two agree, the library can give nothing
else. The other lanes are *doubtful*, and the caller asks the library: 4% in float64, and 0.3% in float32.

That needs the library's error bound. It is known for the code from Arm's Optimized Routines, which glibc has
had since 2.28 and musl since 1.2. Compiled code travels, so it finds out where it runs whether it has that.
"""

from __future__ import annotations

import decimal
import math

import numpy as np

from treecomp.compiler.llvm.embedded import constant_array, global_integer
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import F32, F64, I32, I64, Type
from treecomp.compiler.llvm.values import Value, concatenate

_STEP_BITS = 8
_STEPS = 1 << _STEP_BITS  # From one power of two to the next.
_FRACTION_BITS = 52
_ROUNDER = 1.5 * 2**_FRACTION_BITS  # Adding it rounds to a whole number, which ends up in the lowest bits.
_STEP_HIGH_UNIT = 2.0**-42  # A multiple of it has so few bits that its product with a step count is exact.

_LARGEST_EXPONENT = {F32: 87, F64: 700}  # Within these, a result is neither subnormal nor infinite.
_TAYLOR_DEGREE = {F32: 3, F64: 5}
# The library's `exp` errs by at most 0.511 ulp, and ours by under 0.007 before it is rounded.
_FLOAT64_SLACK = 0.018 * 2.0**-_FRACTION_BITS
_FLOAT32_RELATIVE_SLACK = 2.0**-33  # The library's `expf` errs by 1.69 * 2^-34 before it is rounded.

# For these arguments, that code rounds the wrong way, and to an odd last bit, with or without fused
# multiply-add. No other is likely to do so for them all.
_WITNESS_UNIT = 2.0**-13
_WITNESSES = {
    F32: (
        *(5058, 16371, 29395, 29513, 29947, 60264, 74288, 82455, 94872, 132491, 141715, 163137),
        *(181048, 186737, 202238, 204136, 241258, 255037, 266312, 275640, 286337, 334350, 353935, 354954),
    ),
    F64: (
        *(594, 14178, 19272, 21499, 48023, 75253, 127033, 133771, 189185, 191049, 223636, 234336),
        *(241085, 287490, 295999, 303228, 304071, 304789, 356459, 390583, 421726, 435964, 463023, 463027),
    ),
}


def libm(f: Function, name: str, argument: Value) -> Value:
    """Call the C library's function of that name, for the argument's type."""
    result: Value = f.call_external(f"{name}f" if argument.type == F32 else name, argument.type, argument)
    return result


def has_known_exp(f: Function, type: Type) -> Value:
    """Tell whether `vector_exp` agrees with this process's C library. Only the first call asks that."""
    answer = global_integer(f, f"{f.name}.has_known_exp", -1)  # Not asked yet.
    is_known = f.variable(answer.atomic_load())
    with f.when(is_known.value < 0):
        is_known.value = 1
        witnesses = constant_array(f, "witnesses", np.array(_WITNESSES[type]) * _WITNESS_UNIT)
        with f.range(0, len(_WITNESSES[type])) as index:  # Unrolled, LLVM would answer for the library.
            power = libm(f, "exp", witnesses[index].to(type))
            is_known.value &= power.view(Type("i", type.bits)).to(I32)
        answer.atomic("xchg", is_known.value)
    return is_known.value != 0


def vector_exp(f: Function, exponents: Value) -> tuple[Value, Value]:
    """Return `exp` of each lane, and whether it is doubtful.

    With a step of log(2) / _STEPS, an exponent is a whole count of steps and a small rest. A table has `exp`
    of the steps as a sum of two floats, and a Taylor series gives that of the rest.
    """
    type = exponents.type.scalar
    step_high, step_low, powers = _steps_and_powers()
    wide = exponents.to(F64)
    rounded = wide * (_STEPS / math.log(2)) + _ROUNDER
    step_count = rounded - _ROUNDER
    rest = wide - step_count * step_high - step_count * step_low
    count_bits: Value = rounded.view(I64 * wide.type.lanes)
    power, power_error = _look_up_pairs(constant_array(f, "powers", powers), count_bits & (_STEPS - 1))

    series = wide.like(1 / math.factorial(_TAYLOR_DEGREE[type]))
    for degree in range(_TAYLOR_DEGREE[type] - 1, 1, -1):
        series = series * rest + 1 / math.factorial(degree)
    excess = power * (rest + (power_error + rest * rest * series))

    def doubled(value: Value) -> Value:
        """Multiply by 2 for every _STEPS steps."""
        doublings = count_bits >> _STEP_BITS
        return (value.view(count_bits.type) + (doublings << _FRACTION_BITS)).view(wide.type)

    if type == F32:
        unrounded = doubled(power + excess)
        result = (unrounded * (1 + _FLOAT32_RELATIVE_SLACK)).to(F32)
        is_certain = result == (unrounded * (1 - _FLOAT32_RELATIVE_SLACK)).to(F32)
    else:
        upper = power + (excess + _FLOAT64_SLACK)
        is_certain = upper == power + (excess - _FLOAT64_SLACK)
        result = doubled(upper)
    return result, ~(is_certain & (abs(exponents) < _LARGEST_EXPONENT[type]))


def _steps_and_powers() -> tuple[float, float, np.ndarray]:
    """Return a step in two parts, and for each count of steps its `exp` and that float's relative error."""
    with decimal.localcontext(decimal.Context(prec=40, traps=[])):
        step = decimal.Decimal(2).ln() / _STEPS
        step_high = round(float(step) / _STEP_HIGH_UNIT) * _STEP_HIGH_UNIT
        factor = step.exp()
        exact_powers = [factor**count for count in range(_STEPS)]
        powers = [(float(exact), float(exact / decimal.Decimal(float(exact)) - 1)) for exact in exact_powers]
        return step_high, float(step - decimal.Decimal(step_high)), np.array(powers)


def _look_up_pairs(table: Pointer, indices: Value) -> tuple[Value, Value]:
    """Return the first and the second of the pair at each index. Loads are quicker than a gather."""
    lanes = indices.type.lanes
    pairs = concatenate([table.as_vectors(2)[indices.lane(lane)] for lane in range(lanes)])
    return pairs.shuffle(range(0, 2 * lanes, 2)), pairs.shuffle(range(1, 2 * lanes, 2))
