"""Rows that are the pixels of a picture, line after line from the top left."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmrt.errors import InputError
from kmrt.rows import ROW_TYPES, Array

COLOURS = ["red", "green", "blue"]
CHANNELS = {  # their names, by their count and bytes; a model so remembers the depth that it was fitted on
    (len(names), size): [name + "16" * (size == 2) for name in names]
    for names in (["grey"], COLOURS)
    for size in (1, 2)
}
MOST_COLOURS = 4  # a last axis of up to this length is never a side of the picture
FEW_BANDS = 16
LEAST_EMBEDDING = 32  # a last axis of this length is taken for bands only in 16-bit integers, as sensors give them
MANY_BANDS = 256  # and most hyperspectral scenes have fewer than this
NARROW_WIDTH, MOST_ASPECT = 128, 20  # an array that is narrower and taller than this is a stack of items
BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Picture:
    """It has what is needed to write a result of the same shape, at the same place on the ground."""

    height: int
    width: int
    dtype: np.dtype = BYTE  # as its pixels are stored
    georeference: dict[str, Any] | None = None  # of a raster, as rasterio's options; empty if it is not located
    icc_profile: bytes | None = None
    opacity: Callable[[int, int], Array] | None = None  # of a range of pixels, if some are partly transparent

    def place(self, row: int) -> str:
        return f"the pixel at x {row % self.width}, y {row // self.width}"


def picture_of(shape: tuple[int, ...], dtype: np.dtype, name: str) -> Picture:
    """Return the picture in an (H, W, C) array. Refuse shapes that are more likely to mean something else."""
    height, width, bands = shape
    is_stack = 1 < width <= NARROW_WIDTH and height > MOST_ASPECT * max(width, FEW_BANDS)
    is_sensed = dtype.kind in "iu" and dtype.itemsize == 2
    is_deep = bands >= (MANY_BANDS if is_sensed else LEAST_EMBEDDING)
    has_odd_bands = bands == width or is_deep or height <= FEW_BANDS < min(width, bands)
    # A square is a picture or a map of features, but a batch of sequences may have a power of two for both sides.
    is_square = width == height and (is_sensed or not is_deep or width.bit_count() > 1)
    # With a width of 1, every reading gives the same rows.
    if is_stack or (bands > MOST_COLOURS and has_odd_bands and width != 1 and not is_square):
        raise InputError(
            f"{name} has the shape {shape}, which is unlike a picture's (height, width, bands). For one row an "
            f"item, apply array.reshape({height}, -1) or array.mean(axis=1); for one row a token or pixel, "
            f"array.reshape(-1, {bands}); if the bands come first, numpy.moveaxis(array, 0, -1)"
        )
    return Picture(height, width)


def pixel_type(stored: np.dtype, has_no_data: bool) -> np.dtype:
    """Return the type in which pixels are clustered. float32 holds 16-bit ones exactly, and NaN for no data."""
    if stored.name in ROW_TYPES and (stored.kind == "f" or not has_no_data):
        return np.dtype(stored.name)
    return np.dtype(np.float32 if stored.itemsize <= 2 else np.float64)
