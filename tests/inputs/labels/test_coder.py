"""The coder gives each row what the rule gives its value alone, whatever it has met before."""

import math
from decimal import Decimal
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecomp.inputs.labels import coder
from treecomp.inputs.labels.coder import NO_ENCODING, ColumnCoder, RefusedRow
from treecomp.inputs.labels.distinct import Dictionary, Factorized, joined
from treecomp.inputs.labels.rule import Codebook, Encoding

LABELS = [
    ("oslo", "lima", ""),
    ("7", "007", "2", "True"),
    (5, 1, 412, -3),
    (2**53 + 1, 2**53, 0),
    (0.5, 2.0, float(np.float32(0.1)), 2.0**60),
    (True, False),
    ("oslo", 7),
]
VALUES = [
    ["oslo", "rome", "7", "007", "412.0", "true", "", "0.1"],
    [0, 1, 2, 3, 7, 412, 2**53, 2**53 + 1, 2**60 + 1],
    [0.0, 1.0, 2.0, 3.0, 412.0, 2.0**53],
    [0.5, 0.1, math.nan, 2.0, math.inf],
    [True, False, None, np.float32(0.1), Decimal(5), b"oslo", np.str_("lima")],
]


def random_encoding(random):
    flags = (random.random(3) < 0.2).tolist()
    return Encoding(
        Codebook(LABELS[random.integers(len(LABELS))]), [None, "missing", "error"][random.integers(3)], *flags
    )


def random_column(random):
    """Return it, and each row's value. Most have values of one type, and some have many unused ones."""
    kinds = random.choice(len(VALUES), random.choice([1, 1, 2]))
    values = [value for kind in kinds for value in VALUES[kind] if random.random() < 0.5]
    indices = random.integers(-1, len(values), random.choice([0, 1, 3, 30]))
    rows = [None if index < 0 else values[index] for index in indices]
    dictionary = Dictionary.of(
        [*values, *(f"unused {index}" for index in range(random.choice([0, 0, 300, 3000])))]
    )
    dictionary.row_count = len(indices)
    return Factorized(indices, dictionary), rows


def check(code, findings):
    """`findings` are the rule's, for each row and then each encoding."""
    errors = [(row, each.error) for row, found in enumerate(findings) for each in found if each.error]
    if errors:
        with pytest.raises(RefusedRow) as refusal:
            code()
        assert (refusal.value.row, str(refusal.value)) == errors[0]
    else:
        assert_array_equal(code().reshape(-1), [each.code for found in findings for each in found])
    return bool(errors)


@pytest.mark.parametrize("forgets", [False, True])
def test_codes_and_refusals_are_those_of_the_rule(forgets, monkeypatch):
    if forgets:
        monkeypatch.setattr(coder, "_MOST_VALUES", 5)
        monkeypatch.setattr(coder, "_PAIR_BITS", 3)
    random = np.random.default_rng(0)
    outcomes = []
    for _ in range(150):
        encodings = [random_encoding(random) for _ in range(random.choice([1, 1, 2, 3]))]
        column_coder = ColumnCoder(encodings)
        for _ in range(4):
            parts, values = zip(
                *(random_column(random) for _ in range(random.choice([1, 1, 2]))), strict=True
            )
            column = joined(parts)
            findings = [[encoding.find(value) for encoding in encodings] for part in values for value in part]
            outcomes.append(check(partial(column_coder.codes, column), findings))
            last = np.array([len(encodings) - 1])
            check(partial(column_coder.codes, column, last), [found[-1:] for found in findings])
            chosen = random.integers(NO_ENCODING, len(encodings), len(findings))
            none = Encoding(Codebook(())).find(None)
            routed = [[[*found, none][index]] for found, index in zip(findings, chosen, strict=True)]
            check(partial(column_coder.routed_codes, column, chosen), routed)
    assert 0.2 < np.mean(outcomes) < 0.8
