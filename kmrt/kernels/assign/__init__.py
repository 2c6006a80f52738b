"""This package finds each point's nearest centroid, exactly as `definition` would, and far faster.

Start at labeller.py. strategy.py chooses a *filter*, hamerly/ for few centroids or yinyang/ for many, at the switch
points in tuning.py. A filter estimates distances in the float32 frame of frame.py, within the error bounds that
error_bounds.py proves, and leaves close calls to the definition.

Other packages import only the names below. The frame and its error bounds are among them for the GPU's filter.
"""

from kmrt.kernels.assign.duplicates import DeduplicatedLabeller, distinct_indexes
from kmrt.kernels.assign.error_bounds import FAR, MAX_COLUMNS, ZERO, Rounding, abs_error_of, lower_bound, upper_bound
from kmrt.kernels.assign.frame import Frame, choose_frame, scale_centroids, scale_factor
from kmrt.kernels.assign.labeller import Labelled, Labeller

__all__ = [
    "FAR",
    "MAX_COLUMNS",
    "ZERO",
    "DeduplicatedLabeller",
    "Frame",
    "Labelled",
    "Labeller",
    "Rounding",
    "abs_error_of",
    "choose_frame",
    "distinct_indexes",
    "lower_bound",
    "scale_centroids",
    "scale_factor",
    "upper_bound",
]
