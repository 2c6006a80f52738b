"""Pictures and rasters: their pixels as rows, and their results as pictures."""

import json
import struct
import zipfile
import zlib

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageCms, ImageOps
from rasterio.control import GroundControlPoint

from kmrt.cli.app import run
from kmrt.data.formats.images import raster
from kmrt.data.model import ModelInfo
from kmrt.data.results.writer import ResultWriter
from kmrt.errors import InputError
from tests.data.helpers import opened, saved, values

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (20, 30, 3), np.uint8)
DEEP = RANDOM.integers(1, 65535, (70, 90, 5), np.uint16)
LOCATED = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kmrt.data.formats.images.photo.STRIP_PIXELS", 200)


def write_raster(name, pixels, driver="GTiff", mask=None, **options):
    height, width, count = pixels.shape
    with rasterio.open(name, "w", driver, width, height, count, dtype=pixels.dtype, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
    return name


def bands_of(name):
    with rasterio.open(name) as file:
        return file.read().transpose(1, 2, 0)


def picture_in(table):
    return values(table, 101).reshape(table.pictures[0].height, table.pictures[0].width, -1)


def result_for(table, k=5):
    """Write a result whose centroids are k of the pixels. Return the labels, and the centroids."""
    rows = values(table).astype(np.float64)
    valid = ~np.isnan(rows).any(axis=1)
    labels, centroids = np.where(valid, np.arange(len(rows)) % k, -1), np.resize(rows[valid], (k, rows.shape[1]))
    info = ModelInfo(k=k, n_rows=len(rows), n_iter=1, converged=True, inertia=1, sizes=[1] * k, n_skipped=sum(~valid))
    with ResultWriter("out", table, k, overwrite=True) as writer:
        writer.write(0, labels)
        writer.commit(centroids, info)
    return labels, centroids


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_a_picture_is_upright(suffix):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        Image.fromarray(PIXELS).save(name := f"a.{suffix}", exif=exif)
        with Image.open(name) as image:
            assert np.array_equal(picture_in(opened(name)), ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("mode", "suffix", "shown"),
    [
        *[("P", suffix, "RGB") for suffix in ("png", "gif", "bmp", "tif")],
        *[("CMYK", suffix, "RGB") for suffix in ("jpg", "tif")],
        *[(mode, suffix, "L") for mode in "1L" for suffix in ("png", "tif")],
        *[("RGB", suffix, "RGB") for suffix in ("ppm", "avif")],
        ("LA", "png", "L"),
        ("RGBA", "png", "RGB"),
        ("RGBA", "tif", "RGB"),
    ],
)
def test_pixels_are_what_a_viewer_shows(mode, suffix, shown):
    Image.fromarray(PIXELS).convert(mode).save(name := f"a.{suffix}")
    with Image.open(name) as image:
        expected = np.atleast_3d(image.convert(shown))
    table = opened(name)
    assert table.dtype == np.uint8 and np.array_equal(picture_in(table), expected)
    labels, centroids = result_for(table)
    with Image.open("out/labels.png") as map_, Image.open("out/quantized.png") as painted:
        assert np.array_equal(np.ravel(map_), labels) and map_.size == (30, 20)
        assert np.array_equal(np.reshape(painted.convert(shown), (600, -1)), centroids[labels])


@pytest.mark.parametrize("opacities", [(0, 255), (0, 100, 255), (100, 255)])
def test_transparent_pixels_are_left_out_and_opacity_is_kept(opacities):
    opacity = np.resize(np.uint8(opacities), (20, 30))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(np.dstack([PIXELS, opacity])).save("a.png", icc_profile=profile)
    table = opened("a.png")
    assert np.array_equal(picture_in(table), np.where(opacity[:, :, None], PIXELS, np.nan), equal_nan=True)
    labels, centroids = result_for(table)
    with Image.open("out/quantized.png") as image:
        painted = np.reshape(image.convert("RGBA"), (-1, 4))
        assert image.info["icc_profile"] == profile
    assert np.array_equal(painted[:, 3], opacity.ravel())
    assert np.array_equal(painted[labels >= 0, :3], centroids[labels[labels >= 0]])


@pytest.mark.parametrize(
    ("name", "driver", "count"),
    [("a.png", "PNG", count) for count in (1, 2, 3, 4)] + [("a.tif", "GTiff", 1), ("a.tif", "GTiff", 3)],
)
def test_16_bits_stay_16_bits(name, driver, count):
    options = {"photometric": "RGB"} if (driver, count) == ("GTiff", 3) else {}
    table = opened(write_raster(name, DEEP[:, :, :count], driver, **options))
    colours = count - (count % 2 == 0)
    assert table.dtype == np.float32 and np.array_equal(picture_in(table), DEEP[:, :, :colours])
    labels, centroids = result_for(table, k=300)
    assert np.array_equal(bands_of("out/labels.png").ravel(), labels)
    painted = bands_of("out/quantized.png").reshape(len(labels), -1)
    assert np.array_equal(painted[:, :colours], centroids[labels])
    assert np.array_equal(painted[:, colours:], DEEP[:, :, colours:count].reshape(len(labels), -1))


def test_pictures_take_the_channels_of_a_model_or_of_each_other(tmp_path):
    Image.fromarray(PIXELS).save("colour.png")
    Image.fromarray(PIXELS[:, :, 0]).save("grey day.bmp")
    Image.fromarray(PIXELS[:, :, 0] * np.uint16(257)).save(saved(tmp_path / "deep" / "a.png", b""))
    as_colour = np.repeat(PIXELS[:, :, :1], 3, axis=2)
    assert np.array_equal(picture_in(opened("deep", like=opened("colour.png").columns)), as_colour)
    both = opened("*.*")
    assert np.array_equal(values(both, 77), np.concatenate([PIXELS, as_colour]).reshape(-1, 3))
    labels, _ = result_for(both, k=7)
    assert np.array_equal(bands_of("out/labels-grey_day.png").ravel(), labels[600:])
    result_for(opened("colour.png"))
    assert sorted(path.name for path in (tmp_path / "out").glob("*.png")) == ["labels.png", "quantized.png"]


@pytest.mark.parametrize("suffix", ["gif", "tif"])
def test_frames_are_listed(suffix):
    first, second = (Image.fromarray(PIXELS[:, :, at]) for at in (0, 1))
    first.save(name := f"a.{suffix}", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="has 2 frames: '1', '2'; choose one with --dataset"):
        opened(name)
    assert np.array_equal(picture_in(opened(name, dataset="2"))[:, :, 0], PIXELS[:, :, 1])


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "bmp", "gif", "tif"])
def test_a_truncated_picture_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    write_raster(path, DEEP, **LOCATED, **TILED) if suffix == "tif" else Image.fromarray(PIXELS).save(path)
    whole = path.read_bytes()
    for size in 0, 7, 40, len(whole) // 2, len(whole) - 20:
        with pytest.raises(InputError, match=path.name):
            values(opened(saved(path, whole[:size])))


def test_a_small_picture_may_not_unpack_without_limit(tmp_path):
    Image.fromarray(PIXELS).save("a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", 50_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match="over 178,956,970 pixels"):
        opened(saved(tmp_path / "a.png", content))
    rasterio.open("a.tif", "w", "GTiff", 50_000, 50_000, 4, dtype="uint16", sparse_ok=True, **LOCATED).close()
    with pytest.raises(InputError, match="would unpack"):
        opened("a.tif")


@pytest.mark.parametrize("layout", [{}, TILED, TILED | {"interleave": "band"}])
@pytest.mark.parametrize("memory_bytes", [0, 1 << 20])
def test_a_raster_is_read_in_windows_without_its_no_data(monkeypatch, layout, memory_bytes):
    monkeypatch.setattr(raster, "PIECE_BYTES", 10_000)
    pixels = DEEP.copy()
    pixels[:10, :20], pixels[40, 50, 2] = 0, 0
    table = opened(write_raster("a.tif", pixels, nodata=0, **LOCATED, **layout), memory_bytes=memory_bytes)
    with pytest.raises(InputError, match="leave out --impute"):
        opened("a.tif", fills_gaps=True)
    expected = np.where(pixels.all(axis=2, keepdims=True), pixels, np.nan)
    assert table.dtype == np.float32 and np.array_equal(picture_in(table), expected, equal_nan=True)


def test_a_raster_is_read_from_a_url(tmp_path):
    write_raster("a.tif", DEEP, **LOCATED, **TILED)
    assert np.array_equal(picture_in(opened((tmp_path / "a.tif").as_uri())), DEEP)


def test_masks_alpha_and_palettes_of_rasters():
    seen = np.ones((20, 30), bool)
    seen[:3] = False
    expected = np.where(seen[:, :, None], PIXELS, np.nan)
    write_raster("alpha.tif", np.dstack([PIXELS, np.uint8(255) * seen]), **LOCATED)
    for name in "alpha.tif", write_raster("mask.tif", PIXELS, mask=seen, **LOCATED):
        assert np.array_equal(picture_in(opened(name)), expected, equal_nan=True)
    infrared = np.dstack([PIXELS, PIXELS[::-1, :, 0]])
    assert np.array_equal(picture_in(opened(write_raster("infrared.tif", infrared, **LOCATED))), infrared)
    with rasterio.open(write_raster("map.tif", np.uint8(seen)[:, :, None], nodata=0, **LOCATED), "r+") as file:
        file.write_colormap(1, {1: (10, 20, 30)})
    expected = np.where(seen[:, :, None], [10, 20, 30], np.nan)
    assert np.array_equal(picture_in(opened("map.tif")), expected, equal_nan=True)


def test_a_mask_beside_a_raster_must_be_a_tiff(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster("a.tif", PIXELS, mask=PIXELS[:, :, 0] > 99, **LOCATED)
    assert np.array_equal(np.isnan(picture_in(opened("a.tif"))[:, :, 0]), PIXELS[:, :, 0] <= 99)
    saved(tmp_path / "a.tif.msk", '<VRTDataset rasterXSize="30" rasterYSize="20"/>')
    with pytest.raises(InputError, match="is no TIFF"):
        opened("a.tif")


def test_the_bands_of_a_raster_are_scaled():
    with rasterio.open(write_raster("a.tif", DEEP[:, :, :2], nodata=DEEP[0, 0, 0], **LOCATED), "r+") as file:
        file.scales, file.offsets = (0.5, 2), (0, -7)
    expected = np.where(DEEP[:, :, :2] == DEEP[0, 0, 0], np.nan, DEEP[:, :, :2] * [0.5, 2] + [0, -7])
    assert np.array_equal(picture_in(table := opened("a.tif")), expected, equal_nan=True) and table.dtype == "f4"


def test_a_deep_raster_is_brought_to_a_models_depth():
    like = opened(write_raster("a.tif", PIXELS, **LOCATED)).columns
    write_raster("b.tif", np.uint16([[[0, 0, 0], [1, 257, 65535]]]), photometric="rgb", nodata=0, **LOCATED)
    assert np.array_equal(values(opened("b.tif", like=like)), [[np.nan] * 3, [0, 1, 255]], equal_nan=True)


def test_a_photographs_model_refuses_an_array_of_another_depth(tmp_path):
    like = opened(write_raster("a.tif", PIXELS, **LOCATED)).columns
    assert opened(saved(tmp_path / "same.npy", PIXELS), like=like).n_rows == 600
    with pytest.raises(InputError, match=r"8-bit pixels, but .* holds float64.*--columns 1,2,3"):
        opened(path := saved(tmp_path / "unit.npy", PIXELS / 255), like=like)
    assert opened(path, like=like, columns=("1", "2", "3")).n_rows == 600


def test_colours_chosen_in_another_order_are_painted_rightly():
    Image.fromarray(PIXELS).save("a.png")
    result_for(opened("a.png", columns=("green", "blue", "red")))
    with Image.open("out/quantized.png") as image:
        assert np.array_equal(np.asarray(image.convert("RGB"))[0, :5], PIXELS[0, :5])


def test_a_later_page_is_read_from_a_url(tmp_path):
    Image.fromarray(PIXELS).save("a.tif", save_all=True, append_images=[Image.fromarray(DEEP[:, :, 0].astype("f4"))])
    assert np.array_equal(picture_in(opened((tmp_path / "a.tif").as_uri(), dataset="2")), DEEP[:, :, :1])


def test_photographs_are_not_passed_over_for_one_tiff():
    for name in "a.jpg", "b.png", "c.tif":
        Image.fromarray(PIXELS).save(name)
    with pytest.raises(InputError, match="give a pattern"):
        opened(".")
    assert len(opened("*.*").pictures) == 3


def test_control_points_are_carried_over():
    points = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]
    labels, _ = result_for(opened(write_raster("a.tif", DEEP, gcps=points, crs="EPSG:4326")), k=300)
    with rasterio.open("out/labels.tif") as file:
        assert [(point.x, point.y) for point in file.gcps[0]] == [(10, 50), (19, 50), (10, 41)]
        assert file.gcps[1] == "EPSG:4326" and np.array_equal(file.read().ravel(), labels)


def test_a_raster_is_fitted_and_its_model_applied_to_another(capsys):
    classes = np.arange(12 * 10).reshape(12, 10) % 2
    pixels = np.int16([[100, 2000, 300], [4000, 500, 30_000]])[classes]
    pixels[0, 4:] = -9999
    write_raster("a.tif", pixels, nodata=-9999, **LOCATED)
    write_raster("b.tif", pixels[::-1], nodata=-9999, **LOCATED | {"crs": "EPSG:32634"})
    assert run(["fit", "a.tif", "-k", "2", "--init", "first", "--out", "out", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n_skipped"] == 6
    assert run(["predict", "out", "b.tif", "--out", "other"]) == 0
    classes[0, 4:] = 255
    for folder, crs, expected in ("out", "EPSG:32633", classes), ("other", "EPSG:32634", classes[::-1]):
        with rasterio.open(f"{folder}/labels.tif") as file:
            assert (file.crs, file.transform, file.nodata) == (crs, LOCATED["transform"], 255)
            assert np.array_equal(file.read(1), expected)


def test_a_world_file_locates_a_raster_and_a_zip_may_hold_one(tmp_path):
    saved(tmp_path / "a.tfw", "10\n0\n0\n-10\n500005\n3999995\n")
    assert opened(write_raster("a.tif", PIXELS)).pictures[0].georeference["transform"] == LOCATED["transform"]
    with zipfile.ZipFile("scene.zip", "w") as archive:
        archive.write(write_raster("b.tif", DEEP, **LOCATED, **TILED))
    assert np.array_equal(picture_in(opened("scene.zip")), DEEP)
