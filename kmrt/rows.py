"""The form in which rows pass from a reader to a program."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROW_TYPES = ("float64", "float32", "float16", "uint8", "int8")
HUGE_PAGE_BYTES = 2 << 20


class Rows(NamedTuple):
    """Consecutive rows of the input. Both arrays are C-contiguous, aligned, in native byte order, and never written."""

    values: Array  # (rows, columns), of one of ROW_TYPES; a cell that held no number is NaN
    weights: NDArray[np.float64] | None = None
