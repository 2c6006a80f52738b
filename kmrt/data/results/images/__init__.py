"""The results for pictures: a map of the labels and the picture in k colours, or for a raster a class raster."""

import re
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path, PurePosixPath

import numpy as np

from kmrt.data.model import ModelInfo
from kmrt.data.pictures import CHANNELS
from kmrt.data.results.images.png import write_pngs
from kmrt.data.results.images.tiff import write_class_raster
from kmrt.data.table import Table
from kmrt.rows import Array

ReadLabels = Callable[[int, int], Array]

PAINTABLE = (1, 3, 4)  # channels: grey, colour, and colour with opacity
MOST_NAME_LENGTH = 100


def picture_names(table: Table) -> list[list[str]]:
    """Return the files that each picture gets. Those of several pictures are named after their inputs."""
    tags = [re.sub(r"\W", "_", PurePosixPath(shard.file.name).stem)[:MOST_NAME_LENGTH] for shard in table.shards]
    if len({tag.casefold() for tag in tags}) < len(tags):
        tags = [f"{at + 1}_{tag}" for at, tag in enumerate(tags)]
    names = []
    for picture, tag in zip(table.pictures, [f"-{tag}" for tag in tags] if len(tags) > 1 else [""], strict=False):
        pngs = [f"labels{tag}.png", f"quantized{tag}.png"][: 1 + (table.n_columns in PAINTABLE)]
        names.append([f"labels{tag}.tif"] if picture.georeference is not None else pngs)
    return names


def _mean_colours(table: Table, labels: ReadLabels, k: int) -> Array:
    """Return each cluster's mean pixel, for centroids that are not in the pixels' own units."""
    sums, counts = np.zeros((table.n_columns, k + 1)), np.zeros(k + 1)
    for start, values in table.scan():
        places = labels(start, start + len(values)) + 1
        counts += np.bincount(places, minlength=k + 1)
        sums += [np.bincount(places, column, k + 1) for column in values.T]
    means: Array = (sums / np.maximum(counts, 1)).T[1:]
    return means


def write_pictures(folder: Path, table: Table, labels: ReadLabels, centroids: Array, info: ModelInfo) -> None:
    """Write the files of `picture_names`."""
    colours = _mean_colours(table, labels, info.k) if info.metric == "cosine" else centroids
    if (columns := table.columns.names or []) and set(columns) in (set(CHANNELS[3, 1]), set(CHANNELS[3, 2])):
        colours = colours[:, np.argsort(columns)[::-1]]  # red, green and blue, in whatever order they were chosen
    starts = accumulate((shard.n_rows for shard in table.shards), initial=0)
    for picture, names, first in zip(table.pictures, picture_names(table), starts, strict=False):

        def own(start: int, stop: int, first: int = first) -> Array:
            return labels(first + start, first + stop)

        if picture.georeference is not None:
            write_class_raster(folder / names[0], picture, own, len(colours))
        else:
            write_pngs([folder / name for name in names], picture, own, colours, info.n_skipped > 0)
