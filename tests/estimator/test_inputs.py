"""Masked arrays, DataFrames, and models that are changed or moved after their fit."""

import json
import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import kmrt
from kmrt import KMeans
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.data import arrays
from kmrt.runner import LabelCollector, run_program
from tests import oracle

X = np.random.default_rng(0).random((600, 3)) ** 3
MANY = np.random.default_rng(0).random((20_000, 16), np.float32)  # several blocks


def masked(rows, cell):
    hidden = np.ma.array(rows.copy())
    hidden[cell] = -9999
    return np.ma.masked_equal(hidden, -9999)


@pytest.mark.parametrize("method", ["fit", "predict", "score", "transform"])
@pytest.mark.parametrize("form", [np.ma.array, list, lambda rows: rows.astype(int), da.from_array])
def test_a_masked_cell_is_a_gap(method, form):
    with pytest.raises(ValueError, match=r"row 17, column 2: .*NaN"):
        np.asarray(getattr(KMeans(4).fit(X), method)(form(masked(X, (17, 2)))))


def test_masked_weights_starts_and_moving_points_are_gaps():
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        KMeans(4).fit(X, sample_weight=np.ma.masked_equal(np.arange(600), 5))
    with pytest.raises(ValueError, match="init contains NaN"):
        KMeans(4, init=masked(X[:4], (1, 1))).fit(X)
    with pytest.raises(ValueError, match=r"velocities\[17, 2\]"):
        kmrt.moving_points(X, masked(X, (17, 2)), 2, end=1, step=1, quality=0.1)


def test_a_program_may_skip_masked_rows_and_an_empty_mask_changes_nothing():
    collector, source = LabelCollector(len(X)), arrays.ArraySource(masked(X, (17, 2)))
    model = run_program(Fit(k=4, init="first", skip_invalid=True), source, kmrt.Placement(), on_rows=collector)
    assert np.flatnonzero(collector.labels == -1).tolist() == [17]
    without = KMeans(4, init="first").fit(np.ma.array(np.delete(X, 17, 0), mask=False))
    np.testing.assert_array_equal(model.centroids, without.cluster_centers_)


@pytest.mark.parametrize("method", ["fit", "predict", "score", "transform"])
def test_a_gap_in_a_frame_is_named_by_its_column(method):
    frame = pd.DataFrame(X, columns=["age", "income", "debt"])
    model = KMeans(4).fit(frame)
    frame.loc[17, "income"] = np.nan
    with pytest.raises(ValueError, match="row 17, column 'income'") as caught:
        getattr(model, method)(frame)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, lambda rows: pd.DataFrame(dict(enumerate(rows.T)), copy=False)],
    ids=["Fortran order", "a frame of separate columns"],
)
def test_a_large_input_in_another_layout_is_not_copied(form, monkeypatch):
    monkeypatch.setattr(arrays, "CONVERTED_BYTES", 16 << 20)
    rows = np.random.default_rng(0).random((80_000, 512), np.float32)
    model, table = KMeans(2, init="first", max_iter=2, threads=1), form(rows)
    expected = model.fit(rows).cluster_centers_
    tracemalloc.start()
    model.fit(table)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 2
    np.testing.assert_array_equal(model.cluster_centers_, expected)


def test_a_middling_input_is_converted_once(monkeypatch):
    converted, read = [], arrays.ArraySource.read
    monkeypatch.setattr(arrays.ArraySource, "read", lambda *given: converted.append(given[1]) or read(*given))
    KMeans(400, init="first", max_iter=4).fit(pd.DataFrame(MANY))
    assert len(converted) == len(set(converted)) > 1


@pytest.mark.parametrize("with_labels", [True, False])
def test_saved_sizes_follow_reordered_clusters(tmp_path, with_labels):
    model = KMeans(5).fit(X)
    model.cluster_centers_, model.labels_ = model.cluster_centers_[[1, 2, 3, 4, 0]], (model.labels_ - 1) % 5
    if not with_labels:
        del model.labels_
    model.save(tmp_path)
    expected = np.bincount(oracle.nearest(X, model.cluster_centers_)[0]).tolist()
    assert json.loads((tmp_path / "model.json").read_text())["sizes"] == expected


def test_labels_of_no_cluster_are_not_saved(tmp_path):
    model = KMeans(5).fit(X)
    model.labels_ += 1
    with pytest.raises(ValueError, match="from -1 to 4"):
        model.save(tmp_path)


def test_a_model_predicts_far_from_its_cluster_and_its_gpu():
    model = KMeans(400, init="first", max_iter=4).fit(MANY)
    moved = pickle.loads(pickle.dumps(model.set_params(master="tcp://127.0.0.1:1", device="cuda:63")))
    for count in 1000, len(MANY):
        np.testing.assert_array_equal(moved.predict(MANY[:count]), model.labels_[:count])
    assert moved.score(MANY) == -model.inertia_


def test_a_pickle_without_the_newer_parameters_gets_their_defaults():
    model = KMeans(4).fit(X)
    del model.effort, model.sample
    again = pickle.loads(pickle.dumps(model))
    assert again.get_params() == KMeans(4).get_params()
    assert again.fit(X).inertia_ == model.inertia_


def test_a_sample_is_fitted_and_every_row_is_labelled(tmp_path):
    model = KMeans(8, n_init=1, sample=100).fit(X)
    np.testing.assert_array_equal(model.labels_, oracle.nearest(X, model.cluster_centers_)[0])
    assert model.inertia_ != KMeans(8).fit(X).inertia_
    model.save(tmp_path)
    assert kmrt.load(tmp_path).get_params() == model.get_params()


@pytest.mark.parametrize("dtype", ["float32", ">f8", "int16", "uint8", "bool"])
def test_columns_a_power_of_two_apart_are_converted_unchanged(dtype):
    rows = (np.random.default_rng(0).integers(0, 100, (20, 4096)).astype(dtype)).T[5:2000]
    converted = arrays.as_rows(rows)
    assert converted.flags.c_contiguous
    np.testing.assert_array_equal(converted, rows.astype(arrays.row_type(dtype)), strict=True)
