"""Files that hold several arrays: .npz, safetensors and HDF5."""

import pickle
import sys
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from kmrt.data.formats import containers
from kmrt.data.inputs import open_recipe
from kmrt.errors import InputError
from tests.data.helpers import opened, saved, values

ROWS = np.random.default_rng(0).normal(size=(300, 7)).astype(np.float32)


def hdf5(**storage):
    def write(path, **arrays):
        with h5py.File(path, "w", userblock_size=storage.get("userblock_size")) as file:
            for name, array in arrays.items():
                options = {key: value for key, value in storage.items() if key != "userblock_size"}
                file.create_dataset(name, data=array, **options)

    return write


WRITERS = {
    "stored.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "a.safetensors": lambda path, **arrays: safetensors.numpy.save_file(arrays, path, {"format": "np"}),
    "plain.h5": hdf5(),
    "offset.h5": hdf5(userblock_size=512),
    "chunked.h5": hdf5(chunks=True),
    "packed.h5": hdf5(compression="gzip", shuffle=True),
}
each_writer = pytest.mark.parametrize("name", WRITERS)


def written(folder, name, **arrays):
    WRITERS[name](folder / name, **arrays)
    return folder / name


@pytest.fixture(autouse=True)
def small_strips(monkeypatch):
    monkeypatch.setattr("kmrt.data.formats.arrays.hdf5.MOST_STRIP_BYTES", 1000)


@each_writer
@pytest.mark.parametrize("memory_bytes", [0, 1 << 20])
def test_every_type_keeps_its_numbers(tmp_path, name, memory_bytes):
    kinds = {"f4": "f4", "f8": "f8", "f2": "f2", "i1": "i1", "i2": "f8", ml_dtypes.bfloat16: "f4"}
    for stored, clustered in kinds.items():
        rows = (10 * ROWS).astype(stored)
        table = opened(written(tmp_path, name, rows=rows), memory_bytes=memory_bytes)
        assert table.dtype == clustered and np.array_equal(values(table, 64), rows.astype(clustered))


@each_writer
@pytest.mark.parametrize("memory_bytes", [0, 1 << 20])
def test_three_axes_are_a_picture(tmp_path, name, memory_bytes):
    cube = np.arange(30 * 20 * 5, dtype=np.uint16).reshape(30, 20, 5)
    for order in "CF" if "npz" in name else "C":
        table = opened(written(tmp_path, name, cube=np.asarray(cube, order=order)), memory_bytes=memory_bytes)
        assert (table.pictures[0].height, table.pictures[0].width, table.dtype) == (30, 20, np.float32)
        assert np.array_equal(values(table, 77), cube.reshape(-1, 5))


@pytest.mark.parametrize("shape", [(100, 28, 28), (4, 50, 60), (50, 12, 384), (103, 61, 340), (1000, 17, 2)])
def test_a_stack_of_pictures_is_not_taken_for_one(tmp_path, shape):
    with pytest.raises(InputError, match="moveaxis"):
        opened(saved(tmp_path / "a.npy", np.zeros(shape, np.uint8)))


@each_writer
def test_several_matrices_are_listed_and_a_vector_is_no_rival(tmp_path, name):
    path = written(tmp_path, name, train=ROWS, test=ROWS[:9], labels=np.arange(300))
    with pytest.raises(InputError, match=r"has 2 .*'test' \(9 x 7 .*--dataset"):
        opened(path)
    assert np.array_equal(values(opened(path.as_uri(), dataset="train")), ROWS)
    with pytest.raises(InputError, match=r"has no .* 'val'; --dataset may be .*'train'"):
        opened(path, dataset="val")
    assert np.array_equal(values(open_recipe(opened(path, dataset="/Test").recipe())), ROWS[:9])
    assert values(opened(path, dataset="labels")).shape == (300, 1)
    table = opened(written(tmp_path, name, train=ROWS, labels=np.arange(300)))
    assert np.array_equal(values(table), ROWS) and "is 'train', and not 'labels'" in table.account().notes[0]


@each_writer
def test_a_truncated_file_is_refused_and_a_signature_counts(tmp_path, name):
    whole = (path := written(tmp_path, name, rows=ROWS)).read_bytes()
    if name != "offset.h5":
        assert np.array_equal(values(opened(saved(tmp_path / "rows.bin", whole))), ROWS)
    for size in 0, 5, 60, len(whole) // 2, len(whole) - 1:
        with pytest.raises(InputError, match=name):
            values(opened(saved(path, whole[:size])))


@pytest.mark.parametrize("name", ["stored.npz", "packed.npz", "packed.h5"])
def test_a_checksum_is_heeded(tmp_path, name):
    content = bytearray((path := written(tmp_path, name, rows=ROWS)).read_bytes())
    content[-1000] ^= 1
    with pytest.raises(InputError, match=name):
        values(opened(saved(path, content)))


def test_a_small_file_may_not_unpack_without_limit(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "hollow.h5", "w") as file:
        file.create_dataset("rows", (10**9, 100), "f4", chunks=True)
    with pytest.raises(InputError, match="would unpack to at least 400,000,000,000"):
        opened(tmp_path / "hollow.h5")
    monkeypatch.setattr(containers, "UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="would unpack"):
        opened(written(tmp_path, "packed.npz", rows=np.zeros((10**5, 4))))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    path = written(tmp_path, "stored.npz", rows=ROWS, names=np.array([Trap()], object))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("data.pkl", pickle.dumps(Trap()))
    assert np.array_equal(values(opened(path)), ROWS)
    with pytest.raises(InputError, match="type object"):
        opened(path, dataset="names")


def test_what_hdf5_says_about_its_data_sets(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["filled"] = np.array([[1, 2], [-99, 4]], ">i2")
        file["filled"].attrs["_FillValue"] = -99
        file.create_dataset("outside", (2, 2), "f4", external=[("elsewhere.bin", 0, 16)])
        file["frame/block0_values"] = ROWS
        file["frame"].attrs.update(pandas_type="frame", nblocks=2)
        file["table"] = np.zeros(3, [("x", "f4"), ("y", "f4")])
        file.create_dataset("plugin", (2, 2), "f4", compression=32001, allow_unknown_filter=True)
    table = opened(path, dataset="filled")
    assert table.has_no_data and np.array_equal(values(table), [[1, 2], [np.nan] * 2], equal_nan=True)
    causes = {"outside": "other files", "frame/block0_values": "read_hdf", "plugin": "filter 32001"}
    for name, cause in (causes | {"table": "fields 'x', 'y'", None: r"'table' \(3 records"}).items():
        with pytest.raises(InputError, match=cause):
            opened(path, dataset=name)


@pytest.mark.parametrize("shape", [(14, 14, 768), (61, 34, 103), (500, 1, 384), (1, 500, 3), (300, 8, 3)])
def test_unusual_pictures_are_read(tmp_path, shape):
    assert opened(saved(tmp_path / "a.npy", np.zeros(shape, np.uint16))).n_columns == shape[2]


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "u1"])
@pytest.mark.parametrize("shape", [(100, 64, 128), (32, 32, 384), (200, 20, 50)])
def test_embeddings_of_tokens_are_not_taken_for_a_picture(tmp_path, shape, dtype):
    with pytest.raises(InputError, match=rf"for one row a token or pixel, array.reshape\(-1, {shape[2]}\)"):
        opened(saved(tmp_path / "a.npy", np.zeros(shape, dtype)))
    assert opened(saved(tmp_path / "a.npy", np.zeros((14, 14, shape[2]), dtype))).n_rows == 196


def test_packed_numbers_and_every_mark_of_missing_data(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["packed"] = np.array([[1, 2], [-99, 4], [5, -98]], ">i2")
        file["packed"].attrs.update(_FillValue=-99, missing_value=[-98], scale_factor=0.5, add_offset=100)
        file.create_dataset("begun", (3, 2), "f4", fillvalue=-9999.9)[0] = 100.5, 101
        file.create_dataset("unwritten", (3, 2), "f4")
    for name in "packed", "begun":
        rows = values(table := opened(path, dataset=name))
        assert table.has_no_data and rows[0].tolist() == [100.5, 101] and np.isnan(rows[1:]).any(axis=1).all()
    with pytest.raises(InputError, match="nothing was written"):
        opened(path, dataset="unwritten")


def test_a_link_or_a_long_vector_is_not_passed_over_for_a_small_matrix(tmp_path):
    with pytest.raises(InputError, match="has 2 arrays"):
        opened(written(tmp_path, "stored.npz", heights=ROWS[:, 0], transform=np.eye(3)))
    with h5py.File(path := written(tmp_path, "plain.h5", test=ROWS), "a") as file:
        file["train"] = h5py.ExternalLink("other.h5", "rows")
    with pytest.raises(InputError, match=r"'train' \(in another file"):
        opened(path)
    with pytest.raises(InputError, match=r"link to 'other\.h5'"):
        opened(path, dataset="train")


def test_bfloat16_in_plain_files(tmp_path):
    rows = ROWS.astype(ml_dtypes.bfloat16)
    raw = opened(saved(tmp_path / "a.bin", rows.tobytes()), raw_type="bfloat16", raw_width=7)
    for table in raw, opened(saved(tmp_path / "a.npy", rows)), opened(saved(tmp_path / "f.npy", rows.copy("F"))):
        assert np.array_equal(values(table, 64), rows.astype("f4"))


def test_an_option_for_another_format_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="leave out --dataset"):
        opened(saved(tmp_path / "a.npy", ROWS), dataset="rows")
    path = written(tmp_path, "plain.h5", rows=ROWS)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"needs h5py; install it with: pip install 'kmrt\[hdf5\]'"):
        opened(path)
