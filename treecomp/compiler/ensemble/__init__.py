"""The ensemble kernels run many models: all on the same rows, or each on the rows that are routed to it.

The runtime and the exported library both make an `EnsemblePlan`, and call the same two loops with it.

The same rows go a *tile* at a time, which stays in the CPU's cache while every member reads it.
The tile's columns are *staged* once, as float64, and each member's own driver then reads the ones it uses:

    staged columns   0: amount   1: age   2: shop
    member "a" reads 0 2,  member "b" reads 1 0 2      column_indices  0 2 | 1 0 2

Where enough members test a column, none of them bins it. Each value gets one *shared rank*: the number of
bounds that it exceeds, among those of all the members. A member's condition is then "the rank is at least
this constant":

    bounds of "a"   2.5       6.5         values        1  7  3  5
    bounds of "b"        4.0  6.5         shared ranks  0  3  1  2
    least rank       1    2    3          x > 4.0       0  1  0  1      rank >= 2

A few rows go to the members' row kernels. Those get *shared keys* in place of ranks: see `plan_keys.py`.
"""
