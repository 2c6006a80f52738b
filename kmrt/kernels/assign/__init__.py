"""This package finds each point's nearest centroid, exactly as `definition` would, and far faster.

Start at labeller.py. strategy.py chooses a *filter* at the switch points in tuning.py: hamerly/ for few centroids,
yinyang/ for many, or kdtree/ for many in few columns. The first two estimate distances in the float32 frame of
frame.py, within the error bounds that error_bounds.py proves, and leave close calls to the definition. With the same
bounds, top/ finds a point's several nearest centroids, and pairs.py the nearer of two. plain.py needs no filter.

Other packages import only the names below. The frame and its error bounds are among them for the GPU's filter.
"""

from kmrt.kernels.assign.distinct import distinct_indexes
from kmrt.kernels.assign.duplicates import DeduplicatedLabeller
from kmrt.kernels.assign.error_bounds import FAR, MAX_COLUMNS, ZERO, Rounding, abs_error_of, lower_bound, upper_bound
from kmrt.kernels.assign.frame import Frame, choose_frame, scale_centroids, scale_factor
from kmrt.kernels.assign.labeller import Labelled, Labeller
from kmrt.kernels.assign.memory import labeller_bytes
from kmrt.kernels.assign.pairs import PairLabeller
from kmrt.kernels.assign.plain import PlainLabeller, measure_all, plain_work
from kmrt.kernels.assign.top.direct import nearest_directly
from kmrt.kernels.assign.top.prepared import TopSearcher, searching_bytes
from kmrt.kernels.assign.top.selection import MAX_TOP, Nearest
from kmrt.kernels.assign.tuning import PLAIN_MAX_WORK
from kmrt.kernels.assign.yinyang.subspace import may_repay

__all__ = [
    "FAR",
    "MAX_COLUMNS",
    "MAX_TOP",
    "PLAIN_MAX_WORK",
    "ZERO",
    "DeduplicatedLabeller",
    "Frame",
    "Labelled",
    "Labeller",
    "Nearest",
    "PairLabeller",
    "PlainLabeller",
    "Rounding",
    "TopSearcher",
    "abs_error_of",
    "choose_frame",
    "distinct_indexes",
    "labeller_bytes",
    "lower_bound",
    "may_repay",
    "measure_all",
    "nearest_directly",
    "plain_work",
    "scale_centroids",
    "scale_factor",
    "searching_bytes",
    "upper_bound",
]
