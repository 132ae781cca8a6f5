import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from treecomp import ModelError
from treecomp.importers.columns import column, numbers


@given(st.lists(st.lists(st.floats(), max_size=4), min_size=1, max_size=4))
def test_float64_text_is_read_exactly(rows):
    trees = [{"key": " ".join(map(repr, row)).encode()} for row in rows]
    values = column(trees, "key", np.array([len(row) for row in rows]), np.float64)
    np.testing.assert_array_equal(values, [value for row in rows for value in row])


@given(st.floats(-(2.0**127), 2.0**127, width=32))
@example(0.0)
def test_a_decimal_beside_a_float32_midpoint_is_rounded_once(value):
    low = np.float32(value)
    high = np.nextafter(low, np.float32(np.inf))
    midpoint = int((Fraction(float(low)) + Fraction(float(high))) / 2 * 10**200)
    trees = [{"key": b"1"}, {"key": f"{midpoint - 1}e-200,{midpoint + 1}e-200".encode()}]
    assert column(trees, "key", np.array([1, 2]), np.float32).tolist() == [1, low, high]


def test_the_shortest_decimal_that_two_roundings_get_wrong():
    once = numbers(b"7.038531E-26", "key", np.float32)[0]
    assert str(once) == "7.038531e-26"
    assert once != np.float32(7.038531e-26)


def test_doubles_are_the_nearest_even_beside_a_midpoint():
    random = np.random.default_rng(0)
    doubles = random.integers(1 << 63, size=2000).view(np.float64)
    doubles = np.append(doubles[np.abs(doubles) < 1e308], [0, 5e-324, 2.2250738585072014e-308, 1, 0.1])
    words = [f"{value:.17g}" for value in doubles]
    with localcontext(prec=1200):  # Enough to hold any double exactly.
        for value in doubles[-300:].tolist():
            midpoint = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
            words += [f"{sign}{each}" for each in _and_neighbours(midpoint) for sign in ("", "-")]

    parsed = numbers(" ".join(words).encode(), "key", np.float64)

    assert parsed.tobytes() == np.array([float(word) for word in words]).tobytes()


def _and_neighbours(number):
    return number.next_minus(), number, number.next_plus()


def test_a_hexadecimal_number_is_damage():
    with pytest.raises(ModelError, match="not a number"):
        numbers(b"0.5 0x5", "key", np.float64)
