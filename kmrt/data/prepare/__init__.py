"""Preparing a table's rows: filling gaps, taking logarithms, scaling, and turning categories into columns.

Start at `preparation`, which is what a model stores. `source` shows a table to a job as prepared rows, `categories`
numbers the values of a column, and `logarithm` gives the same bits on every machine.
"""
