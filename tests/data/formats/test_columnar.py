"""Arrow files, `datasets` folders and JSON, which are read a batch at a time."""

import gzip
import json
import struct

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kmrt.data.formats.columnar import messages
from kmrt.data.formats.text import chunks
from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values

ROWS = np.random.default_rng(0).integers(-99, 99, (300, 3)) / 4
NAMES = [f"doc {at}" for at in range(300)]
COLUMNS = pd.DataFrame(ROWS, columns=["x", "y", "z"]).assign(id=NAMES, town="Oslo")
VECTORS = pd.DataFrame({"id": NAMES, "score": 1.5, "embedding": ROWS.tolist(), "town": "Oslo"})


def stream(frame, path):
    with pa.ipc.new_stream(path, (table := pa.table(frame)).schema) as writer:
        writer.write_table(table, 70)
    return path


def as_lines(path, records):
    return saved(path, "".join(json.dumps(record) + "\n" for record in records))


WRITERS = {
    "a.feather": lambda frame, path: frame.to_feather(path, chunksize=70),
    "polars.arrow": lambda frame, path: pl.from_pandas(frame).write_ipc(path),
    "stream": stream,
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.ndjson.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "utf-16.jsonl": lambda frame, path: path.write_text(frame.to_json(orient="records", lines=True), "utf-16"),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4096)


@pytest.mark.parametrize("frame", [COLUMNS, VECTORS], ids=["columns", "vectors"])
@pytest.mark.parametrize("name", WRITERS)
def test_one_table_in_each_format(tmp_path, name, frame):
    WRITERS[name](frame, path := tmp_path / name)
    for memory_bytes in (1 << 20, 1000):
        table = opened(path, memory_bytes=memory_bytes)
        assert np.array_equal(values(table, 77), ROWS) and ids(table) == NAMES
        assert table.resident == (memory_bytes > 1000)
    assert [cell for batch in table.cells(0, [frame.shape[1] - 1]) for cell in batch[0].to_pylist()] == ["Oslo"] * 300
    whole = path.read_bytes()
    with pytest.raises(InputError, match=name):
        opened(saved(path, whole[: len(whole) - 31]))


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_large_batch_is_read_in_slices_and_not_held(tmp_path, monkeypatch, new, codec):
    monkeypatch.setattr(messages, "SLICE_BYTES", 40_000)
    monkeypatch.setattr("kmrt.data.formats.columnar.ipc.LEAST_AHEAD_BYTES", 0)
    rows = np.random.default_rng(0).integers(0, 9, (3000, 50)).astype(float)
    towns = pa.array([f"town {at % 2500:030}" for at in range(3000)])
    whole = pa.table({"town": towns.dictionary_encode(), "gap": pa.nulls(3000, pa.string()), "v": list(rows)})
    with new(path := tmp_path / "a.arrow", whole.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(whole, 2990)
    table = opened(path, memory_bytes=1000)
    assert np.array_equal(values(table, 999), rows)
    seen, before = [], pa.total_allocated_bytes()
    for batch in table.cells(0, [0, 2]):
        assert len(batch) < 200 and pa.total_allocated_bytes() - before < 100_000
        seen += batch[0].to_pylist()
    assert seen == towns.to_pylist()


def test_a_batch_that_would_unpack_past_the_limit_is_refused_by_its_stated_size(tmp_path):
    pd.DataFrame({"x": np.zeros(12345)}).to_feather(path := tmp_path / "a.feather")
    stated = struct.pack("<q", 8 * 12345) + b"\x04\x22"  # before the frame of LZ4
    for size, cause in (1 << 40, "would unpack to at least 1,099,511,627,776"), (1 << 29, "is damaged"):
        changed = path.read_bytes().replace(stated, struct.pack("<q", size) + stated[8:])
        with pytest.raises(InputError, match=cause):
            opened(saved(tmp_path / "b.feather", changed))


@pytest.mark.parametrize("name", ["a.feather", "polars.arrow", "stream"])
def test_joined_files_are_not_read_by_half(tmp_path, name):
    WRITERS[name](COLUMNS[:2], path := tmp_path / name)
    with pytest.raises(InputError, match="more follows the end of its table"):
        opened(saved(path, 2 * path.read_bytes()))


def test_a_declared_class_label_is_no_feature(tmp_path):
    noted = {"huggingface": json.dumps({"info": {"features": {"kind": {"names": ["a", "b"], "_type": "ClassLabel"}}}})}
    path = stream(pa.table({"x": [1.5, 3], "kind": [0, 1]}, metadata=noted), tmp_path / "a.arrow")
    assert opened(path).account().left_out == [("kind", "it is declared a class label")]
    assert values(opened(path, columns=("x", "kind"))).tolist() == [[1.5, 0], [3, 1]]


def test_shards_take_the_type_that_holds_them_all(tmp_path):
    stream({"id": pa.array([1], "int8"), "x": np.uint8([1]), "w": [2]}, tmp_path / "1.arrow")
    assert opened(tmp_path, weights="w").dtype == "u1"
    stream({"x": pa.array([None, 7], "uint8"), "id": [2, 1000], "w": [3, 4]}, tmp_path / "2.arrow")
    table = opened(tmp_path, weights="w")
    assert np.array_equal(values(table), [[1], [np.nan], [7]], equal_nan=True) and ids(table) == [1, 2, 1000]
    assert table.read(0, 3).weights.tolist() == [2, 3, 4] and table.account().n_files == 2
    assert table.locate(1, 0).endswith("2.arrow, row 0 (counting from 0), column 'x'")


def test_a_datasets_folder_is_read_by_its_state(tmp_path):
    for split, frame in {"train": VECTORS, "test": VECTORS[:9]}.items():
        saved(tmp_path / split / "state.json", json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
        for name in ("data-00000-of-00001.arrow", "cache-0a1b.arrow"):
            stream(frame, tmp_path / split / name)
    saved(tmp_path / "dataset_dict.json", json.dumps({"splits": ["train", "test"]}))
    with pytest.raises(InputError, match="2 splits: 'train', 'test'; choose one with --dataset"):
        opened(tmp_path)
    assert np.array_equal(values(opened(tmp_path, dataset="train")), ROWS) and opened(tmp_path / "test").n_rows == 9


@pytest.mark.parametrize(
    "text",
    [
        "[1.5, 2]\n\n[3, 4.5]\n",
        "[[1.5, 2],\n [3, 4.5]]",
        '{"size": {"x": 1.5, "y": 2}}\r\n{"size": {"y": 4.5, "x": 3}}',
        '{"x": 1.5, "y": 2, "about": {"a": ["b"]}}\n{"x": "3", "y": 4.5, "about": {"a": "c"}}',
        '[{"x": 1.5, "y": 2, "id": NaN}, {"x": 3, "y": 4.5, "id": 1}]',
        '{"f": {"type": 1, "values": [1.5, 2]}}\n{"f": {"type": 0, "size": 2, "indices": [1, 0], "values": [4.5, 3]}}',
    ],
    ids=["lists", "a matrix", "nested", "mixed types", "python", "spark"],
)
def test_json_in_other_shapes(tmp_path, text):
    assert values(opened(saved(tmp_path / "a.txt", text))).tolist() == [[1.5, 2], [3, 4.5]]


@pytest.mark.parametrize("late", [{}, {"x": None}, {"x": "oops"}])
def test_a_record_without_its_number_is_an_invalid_row(tmp_path, late):
    table = opened(as_lines(tmp_path / "a.jsonl", [{"x": 1, "y": 2}] * 900 + [{"y": 2.5} | late]))
    assert np.array_equal(values(table)[899:], [[1, 2], [np.nan, 2.5]], equal_nan=True)


@pytest.mark.parametrize(
    ("first", "late", "cause"),
    [
        ({}, {"y": 2}, "row 900 .*column 'y' has numbers"),
        ({"y": None}, {"y": [2, 3]}, "row 900 .*column 'y' has numbers"),
        ({"y": "pending"}, {"y": 2}, "row 900 .*column 'y' has numbers"),
        ({"y": [1, 2]}, {"y": [1, 2, 3]}, "row 900 .*a list of 3 numbers"),
        ({"y": [{"a": 1}]}, {}, "column 'y': it holds list"),
    ],
    ids=range(5),
)
def test_every_number_of_json_is_accounted_for(tmp_path, first, late, cause):
    with pytest.raises(InputError, match=cause):
        opened(as_lines(tmp_path / "a.jsonl", [{"x": 1} | first] * 900 + [{"x": 1} | late]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (COLUMNS[["x", "y"]].to_json(), "one JSON object, not a table"),
        (COLUMNS.to_json(orient="index", indent=1), "line 1: .*one record on each line"),
        ('{"x": 1}\n' * 900 + "{'x': 1}\n", "line 901: it is no JSON record"),
        ('{"x": ' + "[" * 500 + "]" * 500 + "}", "nested too deeply"),
        ("[" * 100_000, "damaged"),
        ("[]", "no rows"),
    ],
    ids=range(6),
)
def test_json_that_is_no_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        opened(saved(tmp_path / "a.json.gz", gzip.compress(text.encode())))


def test_an_arrow_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("kmrt.data.formats.containers.UNPACKED_BYTES", 0)
    pd.DataFrame({"x": np.zeros(200_000)}).to_feather(path := tmp_path / "a.feather", compression="zstd")
    with pytest.raises(InputError, match="would unpack to"):
        opened(path)


def test_lists_of_numbers_written_as_text_are_not_passed_over(tmp_path):
    records = [{"score": 1.5, "tags": ["1984", "book"], "v": ["0.5", "2"]}] * 3
    with pytest.raises(InputError, match="column 'v': it holds lists of numbers as text"):
        opened(path := as_lines(tmp_path / "a.jsonl", records))
    assert opened(path, exclude=("v",)).columns.names == ["score"]
