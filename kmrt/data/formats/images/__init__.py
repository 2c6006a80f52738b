"""Pictures, whose pixels are the rows. `photo` reads them whole with Pillow, and `raster` in parts with rasterio."""

from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.stored import StoredArray
from kmrt.data.formats.arrays.table import ArrayTable, open_arrays
from kmrt.data.formats.arrays.unpacked import Store
from kmrt.data.formats.format import Format, Request
from kmrt.data.formats.images import photo, raster
from kmrt.data.source import ReadOptions
from kmrt.data.table import Table


class ImageTable(ArrayTable):
    format = "image"


def _open_array(file: InputFile, options: ReadOptions, store: Store) -> StoredArray:
    with file.open() as stream:
        is_tiff = stream.read(4) in raster.TIFF_SIGNATURES
    return (is_tiff and raster.open_raster(file, options, store)) or photo.open_photo(file, options, store)


def _open(request: Request) -> Table:
    arrays, store = open_arrays(request, _open_array)
    return ImageTable(request, photo.with_same_channels(arrays, request.like), store)


FORMAT = Format(
    "an image",
    _open,
    ".png .jpg .jpeg .tif .tiff .gif .bmp .webp .avif .pbm .pgm .ppm",
    rb"(?s)\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|\0\0\0.ftypavif"
    rb"|P[1-6]\r?\n(#|\d+ \d+\s)",
    parts="dataset",
)
