"""Labels are checked against the definition while the centroids wander."""

import numpy as np

from kmrt.kernels.assign import Labeller
from kmrt.kernels.definition import as_points, lengths
from tests.kernels.hard_rows import defined_labels, wandering

FILTERS = ["narrow", "narrow_int16", "wide", "kdtree", "float32", "int16", "int8"]


def check_walk(rows, centroids, rng, only, steps=4, cosine=False, bytes_per_row=1000):
    norms = lengths(rows) if cosine else None
    points, exact = as_points(rows, norms=norms), rows / norms[:, None] if cosine else rows
    labeller = known = None
    for current in wandering(centroids, exact, rng, steps):
        labeller = Labeller(
            current, rows.dtype, cosine=cosine, bytes_per_row=bytes_per_row, earlier=labeller, only=only
        )
        known = labeller.label(points, known)
        np.testing.assert_array_equal(known.labels, defined_labels(exact, current))
    return labeller
