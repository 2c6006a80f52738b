"""This filter keeps a bound for each row and group of centroids, after Ding et al., "Yinyang K-Means" (2015).

It serves many centroids. Start at kernel.py. grouping.py forms the groups, and bounds.py and gaps.py rule most of them
out. The rest are scored as in a matrix product (quantize.py, packing.py, microkernel.py, scores.py), and refine.py
settles what the scores leave open. At large k, the scores may be of fewer columns (projection.py, subspace.py).
"""
