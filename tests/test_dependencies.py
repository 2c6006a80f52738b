"""One short use of each dependency. `scripts/bootstrap.py lowest` runs this file with their oldest allowed versions.

All rows have one shape and type, so that few kernels are compiled.
"""

import io
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
from distributed import Client
from PIL import Image

import kmrt
from kmrt.cli.app import app, run
from kmrt.data.inputs import open_inputs
from kmrt.data.source import ReadOptions
from kmrt.tui.app import Dashboard
from tests.tui.screen import until
from tests.tui.stories import story

ROWS = np.array([[0.5, 0, 0], [10.5, 10, 0], [1.5, 0, 0], [11.5, 10, 0]])
CENTROIDS = [[1, 0, 0], [11, 10, 0]]
FIT = ["-k", "2", "--init", "first", "--out", "result"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_help_and_errors(capsys):
    for command in ([], ["launch"], *([each.callback.__name__] for each in app.registered_commands)):
        assert run([*command, "--help"]) == 0
    assert run(["fitt"]) == run(["fit", "rows.csv", *FIT, "--memory", "much"]) == run(["fit", "absent", *FIT]) == 2
    assert capsys.readouterr().err.count("kmrt: error:") == 3


def test_text_on_a_worker_process_with_a_bar_and_a_plot(monkeypatch):
    np.savetxt("rows.csv", ROWS, "%g", ",", header="durée,été,âge", comments="", encoding="cp1252")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", Terminal())
    assert run(["fit", "rows.csv", *FIT, "--workers", "1", "--checkpoint", "pessimistic", "--by-cluster"]) == 0
    assert np.load("result/centroids.npy").tolist() == CENTROIDS
    assert run(["plot", "result"]) == 0


def test_a_folder_of_parquet():
    Path("shards").mkdir()
    for number, half in zip((2, 10), np.split(ROWS, 2), strict=True):
        pq.write_table(pa.table(dict(zip("abc", half.T, strict=True))), f"shards/{number}.parquet")
    assert run(["fit", "shards", *FIT, "--by-cluster"]) == 0
    assert kmrt.load("result").cluster_centers_.tolist() == CENTROIDS


def test_json_lines_and_arrow():
    Path("rows.jsonl").write_text("".join(f'{{"f": {{"type": 1, "values": {row}}}}}\n' for row in ROWS.tolist()))
    with pa.ipc.new_file("rows.arrow", (table := pa.table({"v": list(map(str, ROWS))})).schema) as writer:
        writer.write_table(table)
    for name in ("rows.jsonl", "rows.arrow"):
        assert run(["fit", name, *FIT, "--overwrite"]) == 0
        assert np.load("result/centroids.npy").tolist() == CENTROIDS


def test_a_workbook_hdf5_and_a_raster():
    book = openpyxl.Workbook()
    for row in [list("abc"), *ROWS.tolist()]:
        book.active.append(row)
    book.save("rows.xlsx")
    with h5py.File("rows.h5", "w") as file:
        file.create_dataset("rows", data=ROWS, compression="gzip")
    located = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10)}
    with rasterio.open("rows.tif", "w", "GTiff", 2, 2, 3, dtype=ROWS.dtype, **located) as file:
        file.write(ROWS.T.reshape(3, 2, 2))
    for name in "rows.xlsx", "rows.h5", Path("rows.tif").absolute().as_uri():
        assert run(["fit", name, *FIT, "--overwrite"]) == 0
        assert np.load("result/centroids.npy").tolist() == CENTROIDS
    with rasterio.open("result/labels.tif") as file:
        assert (file.read(1).tolist(), file.crs) == ([[0, 1], [0, 1]], located["crs"])


@pytest.mark.parametrize("name", ["a.png", "a.ppm", "a.tif", "a.avif"])
def test_a_photograph(name):
    Image.fromarray(ROWS.astype(np.uint8).reshape(2, 2, 3)).save(name)
    with Image.open(name) as image:
        assert np.array_equal(open_inputs([name], ReadOptions()).read(0, 4).values, np.reshape(image, (4, 3)))


def test_the_estimator_on_lists_and_on_dask():
    model = kmrt.KMeans(2, init="first").fit(ROWS.tolist())
    assert (model.cluster_centers_.tolist(), model.score(ROWS)) == (CENTROIDS, -1)
    assert model.transform(ROWS).argmin(axis=1).tolist() == [0, 1, 0, 1]
    with Client(processes=False, n_workers=1, dashboard_address=None):
        assert model.fit_predict(da.from_array(ROWS, 2)).compute().tolist() == [0, 1, 0, 1]


async def test_the_dashboard():
    dashboard = Dashboard(live=False)
    for event in story(1):
        dashboard.feed(event)
    async with dashboard.run_test(size=(80, 24)):
        assert "Inertia" in await until(dashboard, "iteration 30", "◉")
