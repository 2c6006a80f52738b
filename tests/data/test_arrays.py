"""Arrays in memory and in files, and the finding of shards."""

import io
import os

import msgspec
import numpy as np
import pytest

from kmrt.data.arrays import ArraySource
from kmrt.data.inputs import open_recipe, read_start
from kmrt.data.source import Recipe
from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values, write_result

ROWS = np.random.default_rng(0).integers(0, 100, (50, 4))


def vecs(rows, dtype):
    return b"".join(np.int32(len(row)).tobytes() + row.astype(dtype).tobytes() for row in rows)


def test_a_native_array_is_not_copied():
    array = ROWS.astype(np.float32)
    source = ArraySource(array)
    assert source.resident and np.shares_memory(source.read(3, 9).values, array)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda array: array.astype(">f4"),
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: np.frombuffer(b"x" + array.tobytes(), np.float32, offset=1).reshape(array.shape),
    ],
)
def test_every_layout_gives_the_same_rows(arrange):
    array = arrange(ROWS.astype(np.float32))
    array.flags.writeable = False
    source = ArraySource(array, weights=range(50))
    assert source.dtype == np.float32 and not source.resident
    assert np.array_equal(values(source, 7), ROWS)
    assert source.read(2, 4).weights.tolist() == [2.0, 3.0]


@pytest.mark.parametrize("arguments", [(ROWS[0],), (ROWS[:0],), (ROWS * 1j,), (ROWS.astype(str),), (ROWS, [1, 2])])
def test_an_unusable_array_is_refused(arguments):
    with pytest.raises(InputError):
        ArraySource(*arguments)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("stored", "held"),
    [("<f2", "f2"), (">f4", "f4"), ("<f8", "f8"), ("u1", "u1"), ("i1", "i1"), (">i2", "f8"), ("u8", "f8"), ("?", "f8")],
)
def test_npy_of_any_type_and_order(tmp_path, stored, held, order):
    array = ROWS.astype(stored, order=order)
    table = opened(saved(tmp_path / "a.npy", array))
    assert table.dtype == ArraySource(array).dtype == held
    assert np.array_equal(values(table, 7), array)


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [
        ("fvecs", "f4"),
        ("bvecs", "u1"),
        ("ivecs", "i4"),
        ("fbin", "f4"),
        ("f16bin", "f2"),
        ("u8bin", "u1"),
        ("i8bin", "i1"),
    ],
)
def test_vector_files(tmp_path, suffix, dtype):
    header = np.array(ROWS.shape, "<u4").tobytes()
    content = vecs(ROWS, dtype) if "vecs" in suffix else header + ROWS.astype(dtype).tobytes()
    path = saved(tmp_path / f"a.{suffix}", content)
    assert np.array_equal(values(opened(path), 7), ROWS)
    assert opened(path).dtype == ("f8" if dtype == "i4" else dtype)
    with pytest.raises(InputError, match="truncated"):
        opened(saved(path, content[:-1]))


def test_vecs_of_uneven_lengths_are_refused(tmp_path):
    path = saved(tmp_path / "a.fvecs", vecs([ROWS[0], ROWS[1, :2], ROWS[2, :1]], "f4"))
    with pytest.raises(InputError, match=r"row 1 .* length"):
        values(opened(path))


def test_a_bare_array_needs_its_type_and_width(tmp_path):
    path = saved(tmp_path / "a.bin", (ROWS / 3).astype(">f4").tobytes())
    assert np.array_equal(values(opened(path, raw_type=">f4", raw_width=4)), (ROWS / 3).astype("f4"))
    for options in ({}, {"raw_width": 4}, {"raw_type": "real", "raw_width": 4}):
        with pytest.raises(InputError, match="--raw-type"):
            opened(path, **options)


def test_a_damaged_npy_gets_one_clear_error(tmp_path):
    whole = saved(tmp_path / "a.npy", ROWS).read_bytes()
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], object))
    damaged = [whole[:size] for size in (0, 3, 9, 60, 128, len(whole) - 1)]
    for content in (*damaged, whole + b"x", whole.replace(b"(50, 4)", b"(50, 4 "), pickled.getvalue()):
        with pytest.raises(InputError, match=r"a\.npy"):
            opened(saved(tmp_path / "a.npy", content))


def test_a_file_that_shrinks_is_an_error_not_a_crash(tmp_path):
    path = saved(tmp_path / "a.npy", ROWS)
    table = opened(path)
    os.truncate(path, 200)
    with pytest.raises(InputError, match="the input changed"):
        table.read(0, 50)


def test_inputs_that_hold_no_rows_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    saved(tmp_path / "empty.npy", ROWS[:0])
    saved(tmp_path / "cube.npy", np.zeros((2, 2, 2, 2)))
    saved(tmp_path / "book.xlsx", b"PK\x03\x04....")
    causes = {"gone.csv": "No such", "pipe": "pipe", "folder": "no data files", "*.tsv": "no data files"}
    for name, cause in (causes | {"empty.npy": "no rows", "cube.npy": "shape", "book.xlsx": "damaged"}).items():
        with pytest.raises(InputError, match=cause):
            opened(tmp_path / name)


def test_shards_are_joined_in_natural_order(tmp_path):
    for number, rows in ((1, ROWS[:0]), (2, ROWS[:1]), (10, ROWS[1:]), (11, ROWS[:0])):
        saved(tmp_path / f"part_{number}.npy", rows.astype("u1" if number == 2 else "f4"))
    for name in ("_SUCCESS", "README.txt", ".hidden.npy", "meta.json"):
        saved(tmp_path / name, "x")
    (tmp_path / "loop").symlink_to(tmp_path)
    write_result(tmp_path / "out", opened(tmp_path))
    for table in (opened(tmp_path), opened(tmp_path / "part_*.npy")):
        assert table.dtype == np.float32 and np.array_equal(values(table, 7), ROWS)
        assert table.locate(10, 3).endswith("part_10.npy, row 9, column 3 (counting from 0)")


def test_unlike_shards_are_refused(tmp_path):
    first = saved(tmp_path / "a.npy", ROWS)
    with pytest.raises(InputError, match=r"b\.npy has 3 columns, but .*a\.npy has 4"):
        opened(first, saved(tmp_path / "b.npy", ROWS[:, :3]))
    with pytest.raises(InputError, match="mixes kinds"):
        opened(first, saved(tmp_path / "b.csv", "1,2,3,4\n"))


def test_columns_ids_and_weights_by_position(tmp_path):
    table = opened(saved(tmp_path / "a.npy", ROWS.astype(">i8")), id_column="1", weights="3")
    assert np.array_equal(values(table), ROWS[:, [1, 3]])
    assert table.weighted and np.array_equal(table.read(5, 9).weights, ROWS[5:9, 2])
    assert ids(table) == ROWS[:, 0].tolist()


def test_weights_from_a_file(tmp_path):
    path = saved(tmp_path / "a.npy", ROWS)
    for weights in (
        saved(tmp_path / "w.npy", np.arange(50)),
        saved(tmp_path / "w.txt", "\n".join(map(str, range(50)))),
    ):
        assert opened(path, weights=str(weights)).read(3, 5).weights.tolist() == [3, 4]
    with pytest.raises(InputError, match="must be 50 rows"):
        opened(path, weights=str(saved(tmp_path / "w.npy", np.ones(49))))


def test_a_recipe_opens_the_same_rows_elsewhere_or_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path / os.fsdecode(b"caf\xe9[1].npy"), ROWS)
    saved(tmp_path / "w.npy", np.arange(50))
    table = opened(path.name, columns=("2-3",), weights="w.npy")
    recipe = msgspec.msgpack.decode(msgspec.msgpack.encode(table.recipe()), type=Recipe)
    monkeypatch.chdir("/")
    rows = open_recipe(recipe).read(1, 3)
    assert np.array_equal(rows.values, ROWS[1:3, 1:3]) and rows.weights.tolist() == [1, 2]
    saved(path, ROWS.reshape(25, 8))
    assert open_recipe(recipe) is None
    path.unlink()
    assert open_recipe(recipe) is None


def test_a_start_is_matched_to_the_columns_of_the_input(tmp_path):
    table = opened(saved(tmp_path / "a.csv", "id,x,y\n7,1,2\n8,3,4\n"))
    for name, content in (
        ("s.csv", "y,x\n6,5\n"),
        ("t.csv", "n,x,y\n9,5,6\n"),
        ("s.txt", "5 6\n"),
        ("s.npy", np.array([[5, 6]])),
    ):
        assert read_start(str(saved(tmp_path / name, content)), table).tolist() == [[5, 6]]
    with pytest.raises(InputError, match="has 4 columns, but the input has 2"):
        read_start(str(saved(tmp_path / "s.npy", ROWS)), table)
    with pytest.raises(InputError, match=r"line 2, column 2 .* not a finite number"):
        read_start(str(saved(tmp_path / "s.txt", "1 2\n3 nan\n")), table)


@pytest.mark.parametrize("header", ["x,y", "0,1", "=x,@y", "a b;c,#d"])
def test_an_earlier_result_serves_as_a_start(tmp_path, header):
    table = opened(saved(tmp_path / "a.csv", f"{header}\n1.5,2.5\n3.5,4.5\n"), header=True)
    centroids = write_result(tmp_path / "out", table)
    for name in ("", "centroids.csv", "centroids.npy"):
        assert np.array_equal(read_start(str(tmp_path / "out" / name), table), centroids)


def test_a_start_with_any_of_the_inputs_names_is_not_read_by_position(tmp_path):
    path = saved(tmp_path / "a.csv", "=x,y\n1,2\n3,4\n")
    centroids, table = write_result(tmp_path / "out", opened(path)), opened(path, columns=("y", "=x"))
    for start in ("out", "out/centroids.csv"):
        assert np.array_equal(read_start(str(tmp_path / start), table), centroids[:, ::-1])
    assert read_start(str(saved(tmp_path / "b.csv", "=X,Y\n1,2\n")), table).tolist() == [[2, 1]]
    with pytest.raises(InputError, match="no column '=x'"):
        read_start(str(saved(tmp_path / "b.csv", "z,y\n1,2\n")), table)
