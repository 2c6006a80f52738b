"""Writing PNG a few lines at a time. Pillow needs the whole picture in memory, and cannot write 16-bit colour."""

import colorsys
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from kmrt.data.pictures import Picture
from kmrt.rows import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
INDEXED = 3  # PNG's colour type for a palette
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
PALETTE_SIZE = 256
MOST_GREY_LABELS = 65535  # that value itself marks no data
PIECE_PIXELS = 1 << 19
GOLDEN_TURN = 0.381966  # hues this far apart never come round to the same one


def label_colours(k: int) -> Array:
    """Return a colour for each label, as bytes (k, 3), such that neighbours differ clearly."""
    shades = [(0.75, 0.95), (0.45, 0.8), (0.9, 0.6)]
    colours = [colorsys.hsv_to_rgb((0.6 + label * GOLDEN_TURN) % 1, *shades[label % 3]) for label in range(k)]
    return np.array(255 * np.array(colours), np.uint8)


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def _head(picture: Picture, colour_type: int, size: int) -> bytes:
    return SIGNATURE + _chunk(b"IHDR", struct.pack(">IIBB3x", picture.width, picture.height, 8 * size, colour_type))


def _palette(colours: Array, has_gaps: bool) -> bytes:
    """The label -1 is the last entry, which is transparent."""
    entries = colours.tobytes()
    if not has_gaps:
        return _chunk(b"PLTE", entries)
    return _chunk(b"PLTE", entries.ljust(3 * PALETTE_SIZE, b"\0")) + _chunk(
        b"tRNS", b"\xff" * (PALETTE_SIZE - 1) + b"\0"
    )


def _profile(picture: Picture, channels: int) -> bytes:
    profile = picture.icc_profile or b""
    fits = profile[16:20] == (b"RGB " if channels >= 3 else b"GRAY")
    return _chunk(b"iCCP", b"profile\0\0" + zlib.compress(profile)) if fits else b""


def _write(heads: dict[Path, bytes], picture: Picture, pixels: Callable[[int, int], Array], strategy: int) -> None:
    """Write files that differ only in what precedes their pixels, which are so compressed only once."""
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in heads]
        for file, head in zip(files, heads.values(), strict=True):
            file.write(head)
        for chunk in _body(_lines(picture, pixels), strategy):
            for file in files:
                file.write(chunk)


def _lines(picture: Picture, pixels: Callable[[int, int], Array]) -> Iterator[Array]:
    step, total = picture.width * max(1, PIECE_PIXELS // picture.width), picture.width * picture.height
    for start in range(0, total, step):
        values = pixels(start, min(start + step, total))
        lines = values.astype(values.dtype.newbyteorder(">")).reshape(len(values) // picture.width, -1).view(np.uint8)
        yield np.pad(lines, [(0, 0), (1, 0)])  # each line begins with the number of its filter, and 0 is none


def _body(lines: Iterable[Array], strategy: int) -> Iterator[bytes]:
    packer = zlib.compressobj(1, strategy=strategy)
    for piece in lines:
        yield _chunk(b"IDAT", packer.compress(piece.data))
    yield _chunk(b"IDAT", packer.flush()) + _chunk(b"IEND", b"")


def _as_samples(colours: Array, dtype: np.dtype) -> Array:
    """Round colours to 8 or 16 bits. Those of other types are taken to run to 1 or to 255, or else are stretched."""
    if dtype.name not in ("uint8", "uint16"):
        low, high = min(0.0, colours.min()), colours.max()
        span = high - low if low < 0 or high > 255 else 1 if high <= 1 else 255
        colours, dtype = (colours - low) * (255 / (span or 1)), np.dtype(np.uint8)
    samples: Array = np.rint(colours).clip(0, np.iinfo(dtype).max).astype(dtype.name)
    return samples


def write_pngs(
    paths: Sequence[Path], picture: Picture, labels: Callable[[int, int], Array], colours: Array, has_gaps: bool
) -> None:
    """Write the map of labels and, given a second path, the picture with each pixel in its cluster's colour."""
    (k, channels), samples = colours.shape, _as_samples(colours, picture.dtype)
    size = 1 if k + has_gaps <= PALETTE_SIZE else 2 if k <= MOST_GREY_LABELS else 4
    if size == 1:
        heads = {paths[0]: _head(picture, INDEXED, 1) + _palette(label_colours(k), has_gaps)}
    elif size == 2:
        heads = {paths[0]: _head(picture, COLOUR_TYPES[1], 2) + _chunk(b"tRNS", b"\xff\xff")}
    else:  # a label's four bytes are a pixel's four channels
        heads = {paths[0]: _head(picture, COLOUR_TYPES[4], 1)}
    if (size, channels, samples.itemsize, picture.opacity) == (1, 3, 1, None):
        heads[paths[1]] = _head(picture, INDEXED, 1) + _profile(picture, 3) + _palette(samples, has_gaps)
    _write(heads, picture, lambda start, stop: labels(start, stop).astype(f"u{size}"), zlib.Z_RLE)
    if paths[-1] not in heads:
        _write_painted(paths[1], picture, labels, samples, has_gaps)


def _write_painted(
    path: Path, picture: Picture, labels: Callable[[int, int], Array], samples: Array, has_gaps: bool
) -> None:
    full = np.iinfo(samples.dtype).max
    if (has_gaps or picture.opacity) and samples.shape[1] != 4:
        samples = np.pad(samples, [(0, 0), (0, 1)], constant_values=full)
    palette, channels = np.pad(samples, [(0, 1), (0, 0)]), samples.shape[1]  # the label -1 takes the last entry

    def pixels(start: int, stop: int) -> Array:
        painted: Array = palette.take(labels(start, stop), axis=0)
        if picture.opacity:
            opacity = picture.opacity(start, stop)
            painted[:, -1] = opacity.astype(np.uint32) * full // np.iinfo(opacity.dtype).max
        return painted

    head = _head(picture, COLOUR_TYPES[channels], samples.itemsize) + _profile(picture, channels)
    _write({path: head}, picture, pixels, zlib.Z_DEFAULT_STRATEGY)
