"""This package finds each point's n nearest centroids, exactly as the definition would order them.

prepared.py scores many rows with Yinyang's panels, and direct.py a few against the centroids as they lie. In both,
selection.py turns a row's scores into its nearest centroids. exhaustive.py needs no scores, as it serves a small k.
"""
