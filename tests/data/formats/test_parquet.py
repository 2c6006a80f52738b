"""Parquet, here and behind a URL."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmrt.data.inputs import open_recipe
from kmrt.errors import InputError
from tests.data.helpers import contents, ids, opened, saved, values, write_result

ROWS = np.random.default_rng(0).integers(0, 100, (50, 4))
NAMES = [f"doc {at}" for at in range(50)]


def written(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=8)
    return path


def as_lists(rows, kind):
    return pa.array(list(rows.astype(kind.value_type.to_pandas_dtype())), kind)


@pytest.mark.parametrize("memory_bytes", [1 << 20, 0])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(pa.list_(pa.float32()), "f4"), (pa.list_(pa.float16(), 4), "f2"), (pa.large_list(pa.uint8()), "u1")],
)
def test_a_list_column_stays_narrow(tmp_path, kind, dtype, memory_bytes):
    path = written(tmp_path / "a.parquet", url=NAMES, score=ROWS[:, 0], embedding=as_lists(ROWS, kind))
    table = opened(path, weights="score", memory_bytes=memory_bytes)
    assert table.dtype == dtype and table.resident == bool(memory_bytes) and ids(table) == NAMES
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda start: table.read(start, start + 5), range(45, -1, -5)))[::-1]
    assert np.array_equal(np.concatenate([block.weights for block in blocks]), ROWS[:, 0])
    assert np.array_equal(values(open_recipe(table.recipe()), 7), ROWS)
    path.unlink()  # it was decoded once, and is not read again
    assert np.array_equal(values(table, 7), ROWS)


@pytest.mark.parametrize("memory_bytes", [1 << 20, 0])
@pytest.mark.parametrize(("n_columns", "piece_bytes"), [(70, 1 << 20), (70, 500), (9, 1)])
def test_a_wide_table_is_decoded_a_few_columns_at_a_time(tmp_path, monkeypatch, memory_bytes, n_columns, piece_bytes):
    monkeypatch.setattr("kmrt.data.formats.parquet.table.TILE_BYTES", 1)
    monkeypatch.setattr("kmrt.data.formats.parquet.table.PIECE_BYTES", piece_bytes)
    rows = np.random.default_rng(0).integers(1000, size=(60, n_columns)).astype(float)
    rows[37, 5] = np.nan
    columns = {f"x{at}": pa.array(column, from_pandas=True) for at, column in enumerate(rows.T)}
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(columns | {"x5": columns["x5"].cast("int16")}), path, row_group_size=55)
    table = opened(path, columns=(*columns,)[::-1], memory_bytes=memory_bytes)
    assert np.array_equal(values(table, 7), rows[:, ::-1], equal_nan=True)


def test_columns_of_mixed_types(tmp_path):
    columns = {
        "id": [7, 8],
        "a": np.float32([1, 2]),
        "note": ["x", "y"],
        "b": [Decimal("0.5"), None],
        "c": [True, False],
    }
    table = opened(written(tmp_path / "a.parquet", **columns))
    assert np.array_equal(values(table), [[1, 0.5, 1], [2, np.nan, 0]], equal_nan=True) and ids(table) == [7, 8]
    assert table.locate(1, 1).endswith("a.parquet, row 1 (counting from 0), column 'b'")
    with pytest.raises(InputError, match="column 'note': it holds text"):
        opened(tmp_path / "a.parquet", columns=("note",))


@pytest.mark.parametrize("element", [pa.int8(), pa.float16(), pa.float64()])
def test_nulls_are_invalid_cells(tmp_path, element):
    lists = pa.array([None, [1, 2], [], [3, None]], pa.list_(pa.float32())).cast(pa.list_(element))
    table = opened(written(tmp_path / "a.parquet", v=lists))
    assert np.array_equal(values(table), [[np.nan] * 2, [1, 2], [np.nan] * 2, [3, np.nan]], equal_nan=True)
    column = lists.flatten()
    table = opened(written(tmp_path / "a.parquet", x=column, y=column.fill_null(column[0])))
    assert np.array_equal(values(table), [[1, 1], [2, 2], [3, 3], [np.nan, 1]], equal_nan=True)


def test_shards_are_matched_by_name(tmp_path):
    written(tmp_path / "2.parquet", id=pa.array(["a"]).dictionary_encode(), x=np.uint8([1]), y=np.uint8([2]))
    written(tmp_path / "3.parquet", x=np.zeros(0))
    written(tmp_path / "10.parquet", y=np.float32([4.5]), x=np.float32([3]), id=pa.array(["b"], pa.large_string()))
    table = opened(tmp_path)
    assert values(table).tolist() == [[1, 2], [3, 4.5]] and table.dtype == "f4" and ids(table) == ["a", "b"]
    written(tmp_path / "11.parquet", id=[7], x=[1], y=[2])
    with pytest.raises(InputError, match="its ids are int64"):
        opened(tmp_path)


def test_unusable_files_are_refused(tmp_path):
    path = tmp_path / "a.parquet"
    with pytest.raises(InputError, match=r"row 1 .* a list of 3 numbers"):
        values(opened(written(path, v=[[1.0, 2], [1, 2, 3], [4]])))
    with pytest.raises(InputError, match="choose with --columns"):
        opened(written(path, u=[[1.0]], v=[[2.0]]))
    with pytest.raises(InputError, match="no column of numbers"):
        opened(written(path, text=["a"]))
    whole = written(path, x=ROWS[:, 0]).read_bytes()
    for damaged in (b"", whole[:-9], whole[:4] + bytes(60) + whole[64:]):
        with pytest.raises(InputError, match=r"cannot read .*a\.parquet"):
            values(opened(saved(path, damaged)))


@pytest.fixture
def s3_query(monkeypatch):
    """A local server, with explicit keys, region and endpoint, and no look-up of instance metadata."""
    from moto.server import ThreadedMotoServer

    settings = {"EC2_METADATA_DISABLED": "true", "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    for name, value in (settings | {"DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def test_s3(tmp_path, s3_query):
    from pyarrow.fs import FileSystem

    s3, _ = FileSystem.from_uri(f"s3://test:hush@rows/{s3_query}&allow_bucket_creation=true")
    s3.create_dir("rows")
    array = io.BytesIO()
    np.save(array, ROWS)
    for name, content in (("a b.npy", array.getvalue()), ("a.csv", b"x,y\n1,2\n"), ("shards/_SUCCESS", b"")):
        with s3.open_output_stream(f"rows/{name}") as file:
            file.write(content)
    for number, rows in ((2, ROWS[:9]), (10, ROWS[9:])):
        pq.write_table(pa.table({"v": list(rows)}), f"rows/shards/part_{number}.parquet", filesystem=s3)

    for name in ("a b.npy", "shards", "shards/part_*.parquet"):
        table = opened(f"s3://test:hush@rows/{name}{s3_query}")
        assert np.array_equal(values(table, 30), ROWS)
    write_result(tmp_path / "out", table)
    assert table.recipe() is None and "hush" not in repr((table.account(), table.title, contents(tmp_path / "out")))
    with pytest.raises(InputError, match=r"^cannot read s3://rows/gone\.csv: No such file"):
        opened(f"s3://test:hush@rows/gone.csv{s3_query}")

    assert values(opened(f"s3://rows/a.csv{s3_query}")).tolist() == [[1, 2]]
    assert np.array_equal(values(open_recipe(opened(f"s3://rows/shards{s3_query}").recipe())), ROWS)


@pytest.mark.parametrize(
    ("url", "travels"),
    [
        ("abfs://rows@account/a.npy", True),
        ("s3://rows/a.npy?region=eu-west-1&endpoint_override=store:9000", True),
        ("s3://rows/a.npy?endpoint_override=me:hush@store", False),
        ("abfs://rows@account/a.npy?tenant_id=1&client_id=2&client_secret=hush", False),
        ("abfs://rows@account/a.npy?sv=1&sig=hush", False),
        ("abfs://rows:hush@account/a.npy", False),
    ],
)
def test_only_a_url_that_surely_holds_no_secret_goes_to_workers(tmp_path, url, travels):
    table = opened(saved(tmp_path / "a.npy", ROWS))
    table.files = [replace(table.files[0], location=url)]  # never opened
    assert (table.recipe() is not None) == travels


def test_a_url_that_pyarrow_refuses_is_told_without_its_secrets():
    with pytest.raises(InputError, match="Unrecognized filesystem") as refusal:
        opened("nosuch://me:hush@rows/a.csv?client_secret=hush")
    assert "hush" not in str(refusal.value)
