"""Writing a class raster: one band of labels, with the input's georeference."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kmrt.data.pictures import Picture
from kmrt.data.results.images.png import label_colours
from kmrt.rows import Array

TILE_SIDE = 256
CACHE_BYTES = 16 << 20  # by default GDAL would hold unwritten tiles in up to a twentieth of the machine's memory
CREATION = {"tiled": True, "blockxsize": TILE_SIDE, "blockysize": TILE_SIDE, "compress": "deflate", "zlevel": 1}


def write_class_raster(path: Path, picture: Picture, labels: Callable[[int, int], Array], k: int) -> None:
    """The band has the smallest unsigned type with a value to spare, and its largest value marks no data."""
    import rasterio

    height, width, dtype = picture.height, picture.width, np.min_scalar_type(k)
    located = dict(picture.georeference or {})
    tags = {"AREA_OR_POINT": located.pop("AREA_OR_POINT")} if located else {}
    band = {"count": 1, "dtype": dtype, "nodata": np.iinfo(dtype).max, "bigtiff": "if_safer"}
    with (
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_PAM_ENABLED=False),
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
    ):
        with rasterio.open(path, "w", "GTiff", width, height, **band, **located, **CREATION) as raster:
            raster.update_tags(**tags)
            if dtype == np.uint8:
                raster.write_colormap(1, dict(enumerate(label_colours(k).tolist())))
            for top in range(0, height, TILE_SIDE):
                strip = np.empty((1, min(TILE_SIDE, height - top), width), dtype)
                for at, line in enumerate(strip[0], top):
                    line[:] = labels(at * width, (at + 1) * width)  # -1 wraps round to the largest value
                raster.write(strip, window=((top, top + strip.shape[1]), (0, width)))
        # GDAL writes the last tiles as it closes the file, and only logs a failure then.
        with rasterio.open(path, driver="GTiff") as raster:
            if not np.array_equal(raster.read(window=((top, height), (0, width))), strip):
                raise OSError(f"{path.name} was not written whole")
