"""Zip files and standard input, which are read from a spool."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values

FRAME = pd.DataFrame({"id": ["a", "b"], "x": [1.5, 3], "y": [2, 4.5]})
ROWS = [[1.5, 2], [3, 4.5]]


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


TABLES = {
    "a.csv": FRAME.to_csv(index=False).encode(),
    "a.parquet": FRAME.to_parquet(),
    "a.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "a.feather": written(FRAME.to_feather),
    "a.xlsx": written(FRAME.to_excel),
    "a.npy": written(lambda file: np.save(file, ROWS)),
}


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", TABLES)
def test_any_table_may_come_in_a_zip_or_through_a_pipe(tmp_path, monkeypatch, name):
    members = {f"data/{name}": TABLES[name], f"__MACOSX/data/._{name}": "x", "README.md": "Runs 1 and 2"}
    path = zipped(tmp_path / "a.zip", members)
    tables = [opened(path)]
    for content in (TABLES[name], path.read_bytes()):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        tables.append(opened("-"))
    for table in tables:
        assert values(table).tolist() == ROWS and table.recipe() is None
        assert name == "a.npy" or ids(table) == ["a", "b"]


def test_shards_are_read_together_and_other_tables_are_listed(tmp_path):
    shards = {"part-10.csv.gz": gzip.compress(b"x\noops\n3\n"), "part-2.csv.gz": gzip.compress(b"x\n1\n")}
    table = opened(zipped(path := tmp_path / "a.zip", shards))
    assert table.n_rows == 3 and table.locate(1, 0).endswith("a.zip/part-10.csv.gz, line 2, column 'x' ('oops')")
    with pytest.raises(
        InputError, match=r"3 tables: 'part-2.csv.gz' .*'test.csv' \(4 bytes\); choose one with --dataset"
    ):
        opened(zipped(path, shards | {"test.csv": "x\n7\n"}))
    assert opened(path, dataset="part-*").n_rows == 3
    assert opened(path, dataset="test.csv").account().passed_over == [f"{path}/{name}" for name in shards]


def test_two_members_of_one_name_are_refused(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a.csv": "x\n1\n", "b.csv": "x\n2\n"})
    with pytest.raises(InputError, match=r"several members named a\.csv"):
        opened(saved(path, path.read_bytes().replace(b"b.csv", b"a.csv")))


def test_a_zip_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    whole = zipped(path := tmp_path / "a.zip", {"a.csv": "".join(f"{at},2\n" for at in range(999))}).read_bytes()
    for damaged in (whole[:-30], whole[:9], whole[:200] + bytes(9) + whole[209:]):
        with pytest.raises(InputError, match=r"a\.zip is damaged or cut short"):
            opened(saved(path, damaged))
    for members, cause in (
        ({"b.zip": whole}, "within another"),
        ({"README": "1"}, "no table"),
        ({"_delta_log/0": ""}, "unpack it first"),
    ):
        with pytest.raises(InputError, match=cause):
            opened(zipped(path, members))
    monkeypatch.setattr("kmrt.data.formats.containers.UNPACKED_BYTES", 0)
    with pytest.raises(InputError, match="would unpack to at least 400,000"):
        opened(zipped(path, {"a.csv": "1,2\n" * 100_000}))


def test_damage_that_shows_only_in_the_checksum_is_named_whatever_was_parsed_before(tmp_path, monkeypatch):
    monkeypatch.setattr("kmrt.data.spooled.BLOCK_BYTES", 1 << 16)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "x,y\n" + "1.5,2.5\n" * 200_000)
    whole = path.read_bytes()
    for damaged in b"1.5,2.6", b"1,5;2,5":
        with pytest.raises(InputError, match=r"a\.zip is damaged or cut short: Bad CRC"):
            opened(saved(path, whole.replace(b"1.5,2.5", damaged, 1)))
    assert opened(saved(path, whole), saved(tmp_path / "b.zip", whole)).n_rows == 400_000


def test_other_content_on_standard_input_is_another_input(monkeypatch):
    def stamp(content):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return opened("-").files[0].modified_ns

    assert stamp(b"1,2\n") == stamp(b"1,2\n") != stamp(b"1,3\n")
    with pytest.raises(InputError, match="no rows of numbers in standard input"):
        stamp(b"")
