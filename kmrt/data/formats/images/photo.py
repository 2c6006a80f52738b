"""Photographs and drawings, as a viewer shows them: upright, and in grey or in red, green and blue."""

import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.stored import StoredArray
from kmrt.data.formats.arrays.unpacked import Store
from kmrt.data.formats.containers import check_unpacked
from kmrt.data.formats.images.raster import pick_page, read_whole
from kmrt.data.pictures import CHANNELS, Picture
from kmrt.data.source import Columns, ReadOptions
from kmrt.errors import InputError
from kmrt.extras import import_extra
from kmrt.rows import Array

PILLOW_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF")  # some others start programs
ORIENTATION, BITS_PER_SAMPLE = 0x112, 0x102  # tags of EXIF and TIFF
# For each of EXIF's orientations: whether to swap the axes, and then the steps down and across.
TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
TO_16_BITS = 257
STRIP_PIXELS = 1 << 16


@contextmanager
def _image(stream: Any, file: InputFile) -> Iterator[Any]:
    pillow = import_extra("PIL.Image", "image", f"reading {file.name}")
    try:
        # Pillow warns of large pictures, and of faults in metadata that do not matter here.
        with warnings.catch_warnings(action="ignore"), pillow.open(stream, formats=PILLOW_FORMATS) as image:
            yield image
    except pillow.DecompressionBombError as error:
        limit = f"{2 * pillow.MAX_IMAGE_PIXELS:,} pixels, the limit for a picture that is unpacked whole"
        raise InputError(f"{file.name} has over {limit}; save it as a tiled TIFF") from error
    except pillow.UnidentifiedImageError as error:
        raise InputError(f"{file.name} is damaged, or is no picture: its header is not understood") from error
    except (SyntaxError, IndexError, RuntimeError, struct.error) as error:
        raise InputError(f"{file.name} is damaged: {error}") from error


def _is_deep_colour(image: Any) -> bool:
    """Tell whether the picture has several channels of 16 bits, of which Pillow would keep 8."""
    if image.format == "TIFF":
        is_deep = max(image.tag_v2.get(BITS_PER_SAMPLE, [1])) > 8
    elif image.format == "PPM":
        is_deep = image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255
    else:
        is_deep = image.format == "PNG" and image.tile[0].args.endswith(";16B")
    return is_deep and image.mode in ("RGB", "RGBA")


def _from_cmyk(image: Any) -> Any:
    from PIL import ImageCms

    if profile := image.info.get("icc_profile"):
        try:
            return ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
        except ImageCms.PyCMSError as error:
            raise ValueError(f"its colour profile is damaged ({error})") from error
    return image.convert("RGB")


def _pixels(image: Any) -> Array:
    """Return (height, width, channels). Opacity is the last channel, if there are two or four."""
    image.load()  # which turns a TIFF upright
    if image.mode == "CMYK":
        image = _from_cmyk(image)
    elif image.mode.startswith(("I", "F")):
        return np.asarray(image).astype(np.float32 if image.mode == "F" else np.uint16)[:, :, None]
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    # Pillow gives an array by way of two copies, which cost little in strips that fit the CPU's cache.
    pixels, step = np.empty((image.height, image.width, len(mode)), np.uint8), STRIP_PIXELS // image.width + 1
    for top in range(0, image.height, step):
        strip = image if step >= image.height else image.crop((0, top, image.width, min(top + step, image.height)))
        pixels[top : top + step] = np.atleast_3d(strip if strip.mode == mode else strip.convert(mode))
    return pixels


def _upright(pixels: Array, orientation: int) -> Array:
    swap, down, across = TURNS[orientation]
    whole = np.ascontiguousarray(pixels).view(f"V{pixels[0, 0].nbytes}")  # NumPy moves whole pixels faster
    return np.ascontiguousarray((whole.swapaxes(0, 1) if swap else whole)[::down, ::across]).view(pixels.dtype)


def _decode(file: InputFile, options: ReadOptions) -> tuple[Array, bytes | None]:
    """Return the pixels and their colour profile."""
    with file.open() as stream:
        with _image(stream, file) as image:
            image.verify()  # decoding a PNG would pass over its checksums
        with _image(stream, file) as image:
            # A camera's further frames are previews and maps of depth.
            page = pick_page(file, 1 if image.format == "MPO" else getattr(image, "n_frames", 1), options)
            image.seek(page)
            check_unpacked(file, image.width * image.height * len(image.getbands()))
            pixels = read_whole(file, image.format, page) if _is_deep_colour(image) else _pixels(image)
            # If Pillow loaded a TIFF, it has turned it already and dropped the tag.
            if (orientation := image.getexif().get(ORIENTATION)) in TURNS:
                pixels = _upright(pixels, orientation)
            return pixels, None if image.mode == "CMYK" else image.info.get("icc_profile")


def open_photo(file: InputFile, options: ReadOptions, store: Store) -> StoredArray:
    pixels, icc_profile = _decode(file, options)
    height, width, count = pixels.shape
    picture, colours = Picture(height, width, icc_profile=icc_profile), count - (count % 2 == 0)
    opacity, full = pixels[:, :, -1], 256**pixels.itemsize - 1
    least = full if colours == count else opacity.min()
    array = store.keep(pixels if least < full else pixels[:, :, :colours], file.name)
    if least < full and ((opacity > 0) & (opacity < full)).any():
        picture = replace(picture, opacity=lambda start, stop: array.read(start, stop)[:, -1])
    return replace(
        array,
        width=colours,
        resident=array.resident and least == full,
        names=CHANNELS.get((colours, pixels.itemsize)),
        picture=picture,
        has_mask=least == 0,
        notes=["Transparent pixels are left out"] * int(least == 0),
    )


def _has_channels(array: StoredArray) -> bool:
    """A raster of any type may describe its bands as red, green and blue."""
    return array.dtype.kind == "u" and array.names == CHANNELS.get((array.width, array.dtype.itemsize), False)


def with_same_channels(arrays: Sequence[StoredArray], like: Columns | None) -> list[StoredArray]:
    """Bring pictures to the channels of a model, or else to the most that any has: grey to colour, 8 bits to 16."""
    photos = list(filter(_has_channels, arrays))
    count = max([like.count if like and like.count == 3 else 1, *(array.width for array in photos)])
    size = max((array.dtype.itemsize for array in photos), default=1)
    if like and like.names:
        size = next((size for (_, size), names in CHANNELS.items() if like.names[0] in names), size)
    return [_converted(array, count, size) if _has_channels(array) else array for array in arrays]


def _converted(array: StoredArray, count: int, size: int) -> StoredArray:
    if (array.width, array.dtype.itemsize) == (count, size):
        return array
    dtype, columns = np.dtype(f"u{size}"), [0] * count if array.width == 1 else [*range(count)]
    has_mask = array.has_mask or array.no_data is not None

    def scaled(values: Array) -> Array:
        wide = values.astype(np.uint32) * (TO_16_BITS if array.dtype.itemsize == 1 else 1)
        return (wide if size == 2 else (wide + TO_16_BITS // 2) // TO_16_BITS).astype(dtype)

    def read(start: int, stop: int) -> Array:
        stored = array.read(start, stop)
        values = scaled(stored[:, columns])
        if not has_mask:
            return values
        shown = np.ones(len(values), bool)
        shown[array.missing_rows(stored, stored[:, : array.width])] = False
        return np.column_stack([values, shown])

    changes: dict[str, Any] = {"resident": False, "names": CHANNELS[count, size], "has_mask": has_mask, "no_data": None}
    return replace(array, width=count, dtype=dtype, read=read, **changes)
