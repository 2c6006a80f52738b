"""Files, columns of vectors and pictures give the estimator the result that their matrix gives."""

import json
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.numpy
from PIL import Image
from sklearn.datasets import load_sample_image

import kmrt
from kmrt import KMeans
from kmrt.cli.app import run
from kmrt.sources import as_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = np.random.default_rng(0).random((600, 3)) ** 3
LISTS = pa.array(list(X))
FRAME = pd.DataFrame({"text": [f"row {at}" for at in range(600)], "year": 2020, "embedding": list(X)})


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(rows, **arguments):
    return KMeans(4, init="first").fit(rows, **arguments)


def rows_of(given):
    return np.asarray(as_table(given, KMeans())[0][:])


def test_every_format_gives_one_result_by_the_command_and_by_the_estimator():
    np.savez_compressed("a.npz", rows=X, others=X[:5])
    safetensors.numpy.save_file({"rows": X}, "a.safetensors")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("rows", data=X, compression="lzf")
    expected = fitted(X)
    for name in "a.npz", "a.safetensors", "a.h5":
        assert run(["fit", name, "--dataset", "rows", "-k", "4", "--init", "first", "-o", "out", "--overwrite"]) == 0
        for model in kmrt.load("out"), fitted(kmrt.Files(name, dataset="rows")):
            assert model.cluster_centers_.tobytes() == expected.cluster_centers_.tobytes()
            assert np.array_equal(model.labels_, expected.labels_) and model.inertia_ == expected.inertia_
    with pytest.raises(ValueError, match=r"(?s)2 arrays.*kmrt.Files\(path, dataset="):
        fitted("a.npz")


def test_paths_folders_and_globs_with_columns_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    Path("parts").mkdir()
    frame[:200].to_csv("parts/1.csv")
    frame[200:].to_csv("parts/2.csv")
    frame[["c", "a", "b"]].assign(more=1.5).to_parquet("turned.parquet")
    expected, weights = fitted(frame), np.arange(600) % 3
    for given in "parts", Path("parts"), "parts/*.csv", ["parts/1.csv", Path("parts/2.csv")]:
        model = fitted(given)
        assert np.array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert np.array_equal(model.predict("turned.parquet"), expected.labels_)
    assert np.array_equal(model.transform("turned.parquet"), expected.transform(frame))
    assert model.score("parts", sample_weight=weights) == expected.score(frame, sample_weight=weights)
    assert rows_of(kmrt.Files("parts", exclude=["b"])).shape == (600, 2)
    Path("bad.csv").write_text("a,b,c\n1,2,3\n4,,6\n")
    with pytest.raises(ValueError, match=r"bad\.csv, line 3, column 'b'"):
        model.predict("bad.csv")


@pytest.mark.parametrize(
    "column",
    [
        FRAME,
        FRAME["embedding"],
        FRAME["embedding"].to_numpy(),
        pd.Series(X.tolist(), index=range(600, 0, -1)),
        pd.Series(X.tolist()).astype(str),
        pd.Series(LISTS, dtype=pd.ArrowDtype(LISTS.type)),
        LISTS,
        pa.chunked_array([LISTS[:0], LISTS[:100], LISTS[100:]]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        pa.table({"tags": [["a"]] * 600, "embedding": LISTS}),
        pl.Series(X),
        pl.Series(LISTS),
        pl.from_pandas(FRAME),
    ],
    ids=lambda column: type(column).__name__,
)
def test_a_column_of_vectors_is_its_matrix(column):
    assert np.array_equal(rows_of(column), X)


def test_a_dask_column_of_vectors():
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(FRAME.assign(year=range(600)), npartitions=3)
        assert np.array_equal(rows_of(frame[frame["year"] >= 300]), X[300:])
    as_text = dd.from_pandas(pd.Series(X.tolist()), npartitions=3)  # as Dask stores lists by default
    assert np.array_equal(rows_of(as_text), X)
    assert np.array_equal(fitted(X).predict(frame["embedding"]).compute(), fitted(X).labels_)


def test_faults_in_a_column_of_vectors_are_named():
    assert rows_of(pd.Series(list(X.astype("f4")))).dtype == np.float32
    for column, cause in (
        (pd.Series([[1.0, 2, 3]] * 5 + [[1.0]]), "row 5 .*a list of 1 numbers"),
        (pa.array([[1, 2, 3]] * 5 + [None], pa.list_(pa.int8())), "row 5, column 0: not a number"),
        (FRAME.assign(other=list(X)), "columns 'embedding', 'other'; pass one"),
        (FRAME.rename(columns={"embedding": "box"}), "short vectors 'box'"),
        (pd.Series(list(X.reshape(-1, 2, 3))), "X holds a matrix in each cell"),
        (pl.DataFrame({"tokens": X.reshape(-1, 2, 3).tolist()}), "column 'tokens' of X holds a matrix"),
        (pa.array(X.reshape(-1, 2, 3).tolist()), "X holds a matrix in each cell"),
    ):
        with pytest.raises(ValueError, match=cause):
            fitted(column)


def test_bfloat16_and_16_bit_pixels_become_float32():
    narrow, deep = X.astype(ml_dtypes.bfloat16), (X * 65535).astype(np.uint16)
    for given, expected in (narrow, narrow), (deep.reshape(20, 30, 3), deep):
        for rows in rows_of(given), rows_of(da.from_array(given, 10)):
            assert rows.dtype == np.float32 and np.array_equal(rows, expected.astype(np.float32))
    assert fitted(deep).cluster_centers_.dtype == np.float64


def test_a_photograph_by_the_command_as_a_path_and_as_an_array(capsys):
    pixels = load_sample_image("china.jpg")[::10, ::10]
    Image.fromarray(pixels).save("china.png")
    assert run(["fit", "china.png", "-k", "4", "--init", "first", "--out", "out", "--json"]) == 0
    assert "labels.csv" not in json.loads(capsys.readouterr().out)["files"]
    model = kmrt.load("out")
    with Image.open("out/quantized.png") as image:
        assert np.array_equal(image.convert("RGB"), model.cluster_centers_.round()[model.labels_].reshape(pixels.shape))
    for given in "china.png", pixels:
        assert np.array_equal(fitted(given).cluster_centers_, model.cluster_centers_)
        assert np.array_equal(model.predict(given), model.labels_)
    assert np.array_equal(fitted("china.png").predict(pixels[0]), model.labels_[:64])


def test_a_model_remembers_the_depth_of_its_picture():
    grey = load_sample_image("china.jpg")[::10, ::10, 0]
    Image.fromarray(grey).convert("RGB").save("plain.png")
    Image.fromarray(grey * np.uint16(257)).save("deep.png")
    (model := fitted("plain.png")).save("model")
    for each in model, kmrt.load("model"):
        assert np.array_equal(each.predict("deep.png"), model.labels_)


def test_a_scaled_model_takes_pixels_and_lists_of_files():
    np.save("pixels.npy", pixels := X.reshape(20, 30, 3))
    assert run(["fit", "pixels.npy", "-k", "4", "--init", "first", "--scale", "standard", "--out", "out"]) == 0
    model = kmrt.load("out")
    for given in pixels, ["pixels.npy"], kmrt.Files("*.npy"):
        assert np.array_equal(model.predict(given), model.labels_)


def test_masked_pixels_are_left_out():
    pixels = np.ma.masked_greater(X.reshape(20, 30, 3), 0.99)
    missing = pixels.mask.any(axis=2).ravel()
    model = fitted(pixels)
    assert missing.any() and np.array_equal(model.labels_ == -1, missing)
    assert np.array_equal(model.cluster_centers_, fitted(X[~missing]).cluster_centers_)
    assert np.array_equal(model.predict(pixels), model.labels_) and np.isnan(model.transform(pixels)[missing]).all()
