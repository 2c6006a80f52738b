"""GeoTIFF, and any TIFF that is more than a photograph. rasterio decodes it a window at a time."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kmrt.data.files import InputFile, reading
from kmrt.data.formats.arrays.layout import Layout
from kmrt.data.formats.arrays.stored import StoredArray, rescaled
from kmrt.data.formats.arrays.unpacked import PIECE_BYTES, Store
from kmrt.data.formats.containers import check_unpacked, local_path, pick
from kmrt.data.pictures import CHANNELS, COLOURS, Picture
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError
from kmrt.extras import import_extra
from kmrt.rows import Array

DRIVERS = {"TIFF": "GTiff", "PNG": "PNG", "PPM": "PNM"}  # no other is tried, since some formats name further sources
TIFF_SIGNATURES = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
MOST_PHOTO_BYTES = 256 << 20  # a larger TIFF is read as a raster, which needs no memory for the whole
LIBRARY_BYTES = 80 << 20  # measured: GDAL and PROJ, and two windows being decoded
SAMPLE_SIDE = 256
STREAM_NAME = "stream"

_opening = threading.Lock()  # the filters of warnings belong to the whole process


class Bands(NamedTuple):
    """The bands to read, numbered from 1."""

    page: int
    values: tuple[int, ...]
    alpha: int | None = None
    has_mask: bool = False  # apart from the bands


def pick_page(file: InputFile, count: int, options: ReadOptions) -> int:
    """Return the picture's index, from 0, in a file that may hold several."""
    return int(pick(file, {str(at + 1): "" for at in range(count)}, options.dataset, "frame", "--dataset")) - 1


@lru_cache(1)
def _masks_in(folder: Path, modified: int) -> list[Path]:
    """A folder of many pictures is listed once. Its time of change serves only as a key."""
    return list(folder.glob("*.[mM][sS][kK]"))


def _check_mask_file(file: InputFile) -> None:
    """GDAL opens a mask beside a picture in any format, and some formats name further files and URLs."""
    if not local_path(file):
        return
    path = Path(file.location)
    for mask in _masks_in(path.parent, path.parent.stat().st_mtime_ns):
        if mask.stem.casefold() == path.name.casefold():
            with reading(str(mask)), mask.open("rb") as stream:
                if stream.read(4) not in TIFF_SIGNATURES:
                    raise InputError(f"the mask {mask.name} beside {file.name} is no TIFF; convert or remove it")


@contextmanager
def _dataset(stream: Any, path: str | None, page: int = 0, driver: str = "GTiff") -> Iterator[Any]:
    import rasterio

    options = {} if path else {"opener": _Opener(stream)}
    try:
        with rasterio.Env(), ExitStack() as stack:
            with _opening, warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
                dataset = stack.enter_context(rasterio.open(path or STREAM_NAME, driver=driver, **options))
                if page:  # the first stays open, since the opener ends with it
                    dataset = stack.enter_context(rasterio.open(dataset.subdatasets[page], driver=driver))
            yield dataset
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError, rasterio._err.CPLE_BaseError) as error:
        cause: BaseException = error
        while cause.__cause__:  # the first error says most
            cause = cause.__cause__
        raise ValueError(f"it is truncated or damaged ({cause})") from error


class _Opener:
    """It lends GDAL a stream, which GDAL opens and closes several times. Files beside it are not to be had."""

    def __init__(self, stream: Any) -> None:
        self.read, self.seek, self.tell = stream.read, stream.seek, stream.tell

    def __call__(self, path: str, mode: str = "rb") -> Any:
        if path != STREAM_NAME:
            raise FileNotFoundError(path)
        self.seek(0)
        return _Opener(self)  # rasterio tells open files apart by identity

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def close(self) -> None:
        pass


def _read(dataset: Any, indexes: tuple[int, ...], lines: range, across: range, spare: int = 0) -> Array:
    """Return (lines, across, bands), with `spare` more bands left unfilled."""
    pixels = np.empty((len(lines), len(across), len(indexes) + spare), dataset.dtypes[0])
    window = (lines.start, lines.stop), (across.start, across.stop)
    dataset.read(indexes, window=window, out=pixels.transpose(2, 0, 1)[: len(indexes)])
    if spare:
        pixels[:, :, -1] = dataset.read_masks(1, window=window) > 0
    return pixels


def _window(stream: Any, path: str | None, bands: Bands, lines: range, across: range) -> Iterator[Array]:
    """Yield one array. Closing the data set frees what GDAL has cached of it."""
    with _dataset(stream, path, bands.page) as dataset:
        yield _read(dataset, (*bands.values, *filter(None, [bands.alpha])), lines, across, spare=bands.has_mask)


def read_whole(file: InputFile, kind: str, page: int) -> Array:
    """Return every band of a picture, whose `kind` is Pillow's name of its format."""
    import_extra("rasterio", "geotiff", f"reading the 16-bit colours of {file.name}")
    _check_mask_file(file)
    with file.open() as stream, _dataset(stream, local_path(file), page, DRIVERS[kind]) as dataset:
        return _read(dataset, dataset.indexes, range(dataset.height), range(dataset.width))


def _georeference(dataset: Any) -> dict[str, Any]:
    points, their_crs = dataset.gcps
    transform = None if dataset.transform.is_identity else dataset.transform
    found = {"crs": dataset.crs or their_crs, "transform": transform, "gcps": points or None, "rpcs": dataset.rpcs}
    found = {name: value for name, value in found.items() if value is not None}
    return found and found | {"AREA_OR_POINT": dataset.tags().get("AREA_OR_POINT", "Area")}


def _holds_opacity(dataset: Any, band: int) -> bool:
    """GDAL calls any fourth band of bytes alpha, though it is often infrared. Real opacity is mostly none or full."""
    height, width = (min(SAMPLE_SIDE, side) for side in dataset.shape)
    corners = [((dataset.height - height) * at // 4, (dataset.width - width) * at // 4) for at in (1, 2, 3)]
    sample = np.stack([dataset.read(band, window=((y, y + height), (x, x + width))) for y, x in corners])
    return bool(np.isin(sample, (0, 255, 65535)).mean() > 0.5)


def _bands(dataset: Any, page: int) -> Bands:
    kinds = [kind.name for kind in dataset.colorinterp]
    if "alpha" in kinds[1:] and _holds_opacity(dataset, alpha := kinds.index("alpha", 1) + 1):
        return Bands(page, tuple(band for band in dataset.indexes if band != alpha), alpha)
    flags = [flag.name for flag in dataset.mask_flag_enums[0]]
    return Bands(page, dataset.indexes, has_mask=flags == ["per_dataset"])


def _is_scaled(dataset: Any) -> bool:
    return set(dataset.scales) != {1} or any(dataset.offsets)


def _is_photo(dataset: Any, bands: Bands) -> bool:
    kinds = [dataset.colorinterp[band - 1].name for band in bands.values]
    is_plain = (len(kinds) == 1 or kinds == COLOURS) and dataset.dtypes[0] in ("uint8", "uint16")
    size = dataset.height * dataset.width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    is_marked = dataset.nodata is not None or bands.has_mask or _is_scaled(dataset)
    return is_plain and size <= MOST_PHOTO_BYTES and not is_marked


def _names(dataset: Any, bands: Bands) -> list[str] | None:
    described = [dataset.descriptions[band - 1] for band in bands.values]
    if all(described) and len(set(described)) == len(described):
        return described
    kinds = [dataset.colorinterp[band - 1].name for band in bands.values]
    is_colour = kinds == COLOURS and dataset.dtypes[0] in ("uint8", "uint16") and not _is_scaled(dataset)
    return CHANNELS[3, np.dtype(dataset.dtypes[0]).itemsize] if is_colour else None


def _in_colours(array: StoredArray, colour_map: dict[int, tuple[int, ...]]) -> StoredArray:
    """Replace the indexes of a palette by its colours. GDAL makes the entry for no data transparent."""
    palette = np.zeros((256**array.dtype.itemsize, 4), np.uint8)
    palette[list(colour_map)] = list(colour_map.values())

    def read(start: int, stop: int) -> Array:
        stored = array.read(start, stop)
        colours: Array = palette[stored[:, 0]]
        colours[:, -1] *= stored[:, -1] > 0 if array.has_mask else True
        return colours

    has_mask = array.has_mask or array.no_data is not None
    changes: dict[str, Any] = {"resident": False, "names": COLOURS, "has_mask": has_mask, "no_data": None}
    return replace(array, width=3, dtype=palette.dtype, read=read, **changes)


def _decoded(file: InputFile, dataset: Any, bands: Bands, store: Store) -> StoredArray:
    """A strip is as many rows of the file's blocks as fit a piece, or else one row of them in several windows."""
    (height, width), (block_height, block_width) = dataset.shape, dataset.block_shapes[0]
    count = len(bands.values) + (bands.has_mask or bands.alpha is not None)
    layout = Layout((height * width, count), np.dtype(dataset.dtypes[0]))
    check_unpacked(file, layout.end)
    piece_pixels = PIECE_BYTES // (count * layout.dtype.itemsize)
    n_lines = block_height * max(1, piece_pixels // (block_height * width))
    n_across = block_width * max(1, piece_pixels // (block_width * n_lines))

    def decode(strip: int) -> Iterator[tuple[int, Array]]:
        lines = range(height)[strip * n_lines : (strip + 1) * n_lines]
        for left in range(0, width, n_across):
            (pixels,) = file.read(_window, local_path(file), bands, lines, range(width)[left : left + n_across])
            runs = [pixels] if n_across >= width else pixels
            yield from zip(range(lines.start * width + left, lines.stop * width, width), runs, strict=False)

    return store.decode_lazily(layout, file.name, n_lines * width, decode)


def open_raster(file: InputFile, options: ReadOptions, store: Store) -> StoredArray | None:
    """Return None for an ordinary picture, which Pillow knows better how to show."""
    import_extra("rasterio", "geotiff", f"reading {file.name}")
    _check_mask_file(file)
    store.library_bytes = LIBRARY_BYTES
    with file.open() as stream:
        with _dataset(stream, local_path(file)) as dataset:
            page = pick_page(file, len(dataset.subdatasets) or 1, options)
        with _dataset(stream, local_path(file), page) as dataset:
            if "complex" in dataset.dtypes[0]:
                raise InputError(f"{file.name} holds complex values, and only real numbers can be clustered")
            bands, georeference = _bands(dataset, page), _georeference(dataset)
            if not georeference and _is_photo(dataset, bands):
                return None
            array = _decoded(file, dataset, bands, store)
            has_mask, no_data = array.width > len(bands.values), dataset.nodata
            notes = [f"Pixels that are {no_data:g} in any band are left out"] if no_data is not None else []
            array = replace(
                array,
                width=len(bands.values),
                names=_names(dataset, bands),
                picture=Picture(dataset.height, dataset.width, georeference=georeference),
                no_data=np.nan if no_data is None and array.dtype.kind == "f" else no_data,
                has_mask=has_mask,
                notes=notes + ["Pixels that the file masks are left out"] * has_mask,
            )
            if dataset.colorinterp[0].name == "palette" and array.width == 1:
                return _in_colours(array, dataset.colormap(1))
            if not _is_scaled(dataset):
                return array
            scale, offset = np.array([dataset.scales, dataset.offsets])[:, [band - 1 for band in bands.values]]
            return rescaled(array, scale, offset, [] if array.no_data is None else [array.no_data])
