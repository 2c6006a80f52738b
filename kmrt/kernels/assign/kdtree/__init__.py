"""This filter searches a k-d tree of the centroids, after Friedman, Bentley and Finkel (1977).

It serves few columns and many centroids, where a row meets a few dozen of a million. build.py makes the tree, and
search.py finds each row's label in it.
"""
