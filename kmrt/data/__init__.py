"""This package reads inputs as blocks of rows, and writes results.

Begin at `inputs`, which opens files as a `table`. `source` says what a job needs of any input, `formats` has the
readers, `results` the writers, and `model` the saved model.
"""
