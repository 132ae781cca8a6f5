"""How a program without Python fills a row: the columns, and the codes of their labels.

coding.py       the number that one model reads for each value of a column with labels
layout.py       one row for all the members of a library, and how each member reads it
emit_code.py    NAME_code, which finds a text's code in the tables of plan_names.py
"""
