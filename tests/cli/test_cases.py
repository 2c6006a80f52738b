"""Files on which other k-means programs have failed."""

import csv
from pathlib import Path

import numpy as np
import pytest

from tests import oracle
from tests.cli.traces import answer, model


def test_a_bad_value_is_named_or_skipped_in_place(kmrt):
    shards = np.random.default_rng(0).random((3, 1000, 5))
    shards[2, 999, 3] = np.nan
    Path("shards").mkdir()
    for number, shard in enumerate(shards):
        np.save(f"shards/part_{number}.npy", shard)
    error = kmrt("fit shards -k 4 --out result", status=2).err
    assert "part_2.npy, row 999, column 3" in error

    assert "1 invalid row" in kmrt("fit shards -k 4 --out result --skip-invalid").out
    assert np.flatnonzero(np.load("result/labels.npy") == -1).tolist() == [2999]
    assert (model("result")["n_rows"], sum(model("result")["sizes"])) == (3000, 2999)


def test_weights_come_from_a_column_or_a_file(kmrt):
    Path("rows.csv").write_text("x,w\n0,3\n4,1\n")
    np.save("weights.npy", [3, 1])
    kmrt("fit rows.csv -k 1 --weights w --out column")
    kmrt("fit rows.csv -k 1 --columns x --weights weights.npy --out file")
    assert (np.load("column/centroids.npy").tolist(), model("column")["inertia"]) == ([[1]], 12)
    assert answer("file") == answer("column")


def test_inertia_and_sizes_of_a_sample_cover_all_rows(kmrt, blobs):
    kmrt("fit blobs.npy -k 8 --sample 200 --out result")
    labels, squares = oracle.nearest(blobs, np.load("result/centroids.npy"))
    assert model("result")["sizes"] == np.bincount(labels).tolist()
    assert model("result")["inertia"] == pytest.approx(squares.sum(), rel=1e-12)
    kmrt("fit blobs.npy -k 8 --out whole")
    assert answer("whole") != answer("result")


def test_cosine_counts_a_zero_row_as_invalid(kmrt):
    Path("rows.csv").write_text("x,y\n100,0\n0,0\n0,1\n")
    assert "line 3" in kmrt("fit rows.csv -k 1 --metric cosine --out result", status=2).err
    kmrt("fit rows.csv -k 1 --metric cosine --out result --skip-invalid")
    np.testing.assert_allclose(np.load("result/centroids.npy"), [[0.5**0.5] * 2])
    assert np.load("result/labels.npy").tolist() == [0, -1, 0]


def test_too_few_distinct_rows_are_reported(kmrt):
    np.save("rows.npy", np.repeat(np.eye(3), 50, 0))
    assert "3 distinct rows" in kmrt("fit rows.npy -k 5 --tol 0 --max-iter 1000000 --out result").out


@pytest.mark.parametrize("inputs", ["shards", "shards/part_*.npy"])
def test_shards_are_their_concatenation_in_natural_order(kmrt, blobs, inputs):
    Path("shards").mkdir()
    for number, shard in zip((1, 2, 10, 11), np.split(blobs[:501], [0, 1, 501]), strict=True):
        np.save(f"shards/part_{number}.npy", shard)
    np.save("whole.npy", blobs[:501])
    kmrt(f"fit {inputs} -k 5 --out parts")
    kmrt("fit whole.npy -k 5 --out whole")
    assert answer("parts") == answer("whole")


@pytest.mark.parametrize(("header", "row_id"), [(",a,b,c", "{}"), ('"","a","b","c"', '"{}"'), ("id,a,b,c", "{}")])
def test_row_ids_are_carried_and_not_clustered(kmrt, blobs, header, row_id):
    lines = [f"{row_id.format(7 + at)},{a},{b},{c}" for at, (a, b, c) in enumerate(blobs)]
    Path("rows.csv").write_text("\n".join([header, *lines]))
    ended = kmrt("fit rows.csv -k 5 --out result")
    kmrt("fit blobs.npy -k 5 --out plain")
    assert answer("result") == answer("plain")
    assert " id" in ended.err
    with Path("result/labels.csv").open() as file:
        assert [row["id"] for row in csv.DictReader(file)] == [str(7 + at) for at in range(3000)]


def test_stray_text_makes_a_row_invalid_and_keeps_its_column(kmrt, blobs):
    Path("rows.csv").write_text(Path("blobs.csv").read_text() + "1,n/a,3\n")
    assert "rows.csv, line 3002, column 'b'" in kmrt("fit rows.csv -k 5 --out result", status=2).err
    kmrt("fit rows.csv -k 5 --out result --skip-invalid")
    assert model("result")["columns"] == ["a", "b", "c"]
    assert np.load("result/labels.npy")[-1] == -1


def test_a_table_saved_by_a_spreadsheet_is_as_the_clean_one(kmrt, blobs):
    table = Path("blobs.csv").read_text().replace(",", ";").replace(".", ",")
    Path("saved.csv").write_text(f"Mesures de l'été;;\n;;\n{table};;\n", encoding="utf-16", newline="\r\n")
    kmrt("fit saved.csv -k 5 --out saved")
    kmrt("fit blobs.csv -k 5 --out clean")
    assert answer("saved") == answer("clean")


def test_an_earlier_result_gives_the_default_k_and_metric(kmrt, blobs):
    kmrt("fit blobs.npy -k 5 --metric cosine --out old")
    kmrt("fit blobs.npy --init old --out new")
    kmrt("fit blobs.npy --init old/centroids.npy --metric cosine --out spelled-out")
    assert (model("new")["k"], model("new")["metric"], answer("new")) == (5, "cosine", answer("spelled-out"))
    kmrt("fit blobs.npy --init old --metric euclidean --out other")
    assert model("other")["metric"] == "euclidean"
    assert "(5, 3)" in kmrt("fit blobs.npy --init old -k 4 --out fewer", status=2).err
    assert "with -k" in kmrt("fit blobs.npy --out none", status=2).err


def test_the_effort_is_recorded(kmrt, blobs):
    kmrt("fit blobs.npy -k 5 --effort quick --out result")
    assert model("result")["options"]["effort"] == "quick"
