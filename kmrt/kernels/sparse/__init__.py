"""These kernels work on compressed sparse rows and dense centroids, in time that follows the rows' non-zeros.

Start at definition.py, which says what a distance is. labeller.py finds the same labels faster, with the transposed
centroids of panels.py. sums.py keeps the clusters' integer sums, and distances.py serves `transform` and `search`.
greedy.py and hartigan.py find a start on a sample.
"""
