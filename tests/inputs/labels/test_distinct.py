import numpy as np
import pytest

from treecomp.inputs.labels.distinct import factorize


@pytest.mark.parametrize("label_count", [1, 300, 40_000])  # The last fills many slots twice.
@pytest.mark.parametrize("layout", ["plain", "strided", "big-endian"])
def test_a_long_array_of_text_is_numbered_like_its_list(label_count, layout):
    random = np.random.default_rng(0)
    labels = np.array(["", "a", "a\0b", "é", "𝄞", *(f"store {number}" for number in range(label_count))])
    texts = random.choice(labels[-label_count - 4 :], 60_000)
    texts = {"plain": texts, "strided": texts[::-2], "big-endian": texts.astype(">U12")}[layout]

    indices, distinct = factorize(texts)

    assert distinct == list(dict.fromkeys(texts.tolist()))
    assert [distinct[index] for index in indices] == texts.tolist()
