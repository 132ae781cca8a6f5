"""The block kernel scores 256 or 512 rows at once, with one bit of a mask for each row.

All the rows *traverse* a tree together, by a few instructions for each split that are made for this model
alone: its *tree code*. That leaves the bit planes of each row's leaf number, which a transpose turns into
bytes. The leaves that those name are then added up.

    x0 > 2.5          x0            1 7 3 2 9
    ├─ leaf 0         plane 0       0 0 1 0 0
    └─ x0 > 6.5       plane 1       0 1 0 0 1
       ├─ leaf 1      leaf numbers  0 2 1 0 2
       └─ leaf 2

A split costs the same however few rows reach it. So in a large tree only the likeliest splits, its *top*, are
traversed. The rows that go on descend the rest, its *tail*, one by one.
"""
