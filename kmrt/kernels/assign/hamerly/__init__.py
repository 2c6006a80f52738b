"""This filter keeps one bound for each row, after Hamerly, "Making k-means even faster" (2010).

It serves few centroids. Start at bounds.py. A row whose bound fails meets every centroid: in narrow.py (with top2.py)
if there are few columns, and in wide.py if there are many. int16.py is a quicker first pass for narrow.py.
"""
