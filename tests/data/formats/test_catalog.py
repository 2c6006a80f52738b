"""A format is recognised, never assumed; and a folder's files are all accounted for."""

import gzip
import pickle

import pytest

from kmrt.data.files import may_hold_secret
from kmrt.errors import InputError
from tests.data.helpers import opened, saved, values

ROWS = [[1.5, 2], [3, 4.5]]
OTHERS = {
    "HEIF": b"\0\0\0\x18ftypheic",
    "pickle": pickle.dumps(ROWS),
    "compressed": gzip.compress(b"1,2\n"),
    "ESRI": b"ncols 2\nnrows 1\nNODATA_value -9999\n1 -9999\n",
    "mesh": b"OFF\n2 0 0\n1 2 3\n4 5 6\n",
    "HTML": b"<table><tr><td>1.5</td></tr></table>",
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_signature_counts_under_any_name(tmp_path, name):
    with pytest.raises(InputError, match=f"a.csv is .*{name}.*does not read"):
        opened(saved(tmp_path / "a.csv", OTHERS[name]))


@pytest.mark.parametrize("header", ["BMI,x", "PAR1,PAR2", "P1,P2", "ORC,x", "[a],[b]", "%fat,x", "ply,x", "FEA1,FEA2"])
def test_a_header_is_no_signature(tmp_path, header):
    table = opened(saved(tmp_path / "a.xls", f"{header}\n1.5,2\n3,4.5\n"))
    assert values(table).tolist() == ROWS and table.columns.names == header.split(",")


@pytest.mark.parametrize(
    ("marker", "name", "inputs"),
    [
        ("t/_delta_log/0.json", "Delta", ["t", ".", "t/*.csv"]),
        ("t/metadata/v1.metadata.json", "Iceberg", ["t"]),
        ("t/matrix.mtx", "Matrix Market", ["t"]),
    ],
)
def test_a_folder_that_is_one_table_is_not_read_as_shards(tmp_path, marker, name, inputs):
    for path in (marker, "t/1.csv", "t/2.csv"):
        saved(tmp_path / path, "1,2\n")
    for each in inputs:
        with pytest.raises(InputError, match=name):
            opened(tmp_path / each)


def test_the_account_names_what_a_folder_holds_beside_its_rows(tmp_path):
    files = {"year=2023/part-0": "x,y\n1.5,2\n", "year=2024/part-0": "x,y\n3,4.5\n", "notes.txt": "Runs 1 and 2\n"}
    for name, text in (files | {"a.csv.bak": "x,y\n7,7\n", "empty.csv": "x,y\n"}).items():
        saved(tmp_path / name, text)
    account = (table := opened(tmp_path)).account()
    assert values(table).tolist() == ROWS and account.left_out == [("year", "it is only in the names of folders")]
    assert account.passed_over == [str(tmp_path / name) for name in ("a.csv.bak", "notes.txt", "empty.csv")]
    saved(tmp_path / "rows.json", "[1.5, 2]" * 1000)
    with pytest.raises(InputError, match=r"rows\.json is far larger"):
        opened(tmp_path)


def test_a_file_and_its_packed_copy_are_not_both_read(tmp_path):
    saved(tmp_path / "a.csv", "1,2\n")
    saved(tmp_path / "a.csv.gz", gzip.compress(b"1,2\n"))
    with pytest.raises(InputError, match=r"a\.csv\.gz lies beside its unpacked copy"):
        opened(tmp_path)
    assert opened(tmp_path / "*.gz").n_rows == 1


@pytest.mark.parametrize(("url", "is_secret"), [("s3://token@bucket/a.csv", True), ("abfs://box@host/a.csv", False)])
def test_a_name_before_the_host_may_be_a_token(url, is_secret):
    assert may_hold_secret(url) is is_secret
