"""Answer the splits on combinations of features, which `forest/combinations.py` defines.

Each combination has a cuckoo hash table: a key is in one of two places, so a lookup takes two loads and no
branch. One lookup gives a byte of answers, and a transpose turns the rows' bytes into eight masks.

    label's hash  17 90 17      keys  k1 k2 k3      answers  01 00 11      mask 0  1 0 1
    x > 2.5        0  1  1                                                 mask 1  0 0 1
"""
