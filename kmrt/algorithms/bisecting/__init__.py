"""Bisecting k-means splits one cluster after another in two, and keeps the tree of those splits.

Start at program.py, which chooses the clusters to split. splits.py splits many at once, by the passes of passes.py.
tree.py labels rows by a finished tree.
"""
