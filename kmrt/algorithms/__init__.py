"""Programs are pure: each is a chain of passes over the rows, and touches no actor or file.

Begin at `program`, which says what a program and a pass are. `kmeans` and `moving` hold the programs, `init` the
starts, and `backends` the choice between CPU and GPU.
"""
