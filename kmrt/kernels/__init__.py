"""Kernels take arrays and return arrays. They know nothing of jobs, files or workers.

Start at definition.py, which says what a distance and a label are. sums.py, totals.py, ranges.py and keyed.py are the
rest of the exact arithmetic. assign/ finds labels quickly, seeding/ serves the starts, cuda/ does the same work on a
GPU, and simd/ is what the CPU's kernels are written with.
"""
