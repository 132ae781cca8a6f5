"""The row kernel scores the rows of calls that are too small to fill a block. It has three stages.

1. *Row bins*: each of the row's values becomes one byte, its *key*, which is nearly always its bin. The row
   goes right at a split if the key exceeds the split's rank.
2. *The SIMD top*: a vector has one byte for each of 32 or 64 trees. Each step takes all of them through one
   split, the likeliest first. As in the block kernel, step i moves a row that goes right to slot i + 1.
3. *The tails*: in the trees where the row ends at a split, it descends node by node.

For a row whose keys are x0 = 2 and x1 = 0, in two trees:

               tree 0                   tree 1                   slots
    step 0     in slot 0, x0 > 0: yes   in slot 0, x1 > 0: no    1 0
    step 1     in slot 1, x0 > 1: yes   in slot 1, x0 > 0: -     2 0
"""
