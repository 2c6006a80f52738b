import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import kmrt
from kmrt import KMeans
from tests import oracle

X = np.random.default_rng(0).normal(size=(600, 3)) + 6 * np.random.default_rng(1).integers(0, 2, (600, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])

# scikit-learn's own KMeans declares the same exception: a random start depends on the number of rows.
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "weights are not repeated rows when seeding"
    for kind in ("dense", "sparse")
}


@estimator_checks.parametrize_with_checks([KMeans(3, n_init=2)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_scikit_learns_checks_of_names(check):
    check("KMeans", KMeans(2))


def test_only_the_import_changes():
    settings = sklearn.cluster.KMeans(8, init=X[:8], tol=0, algorithm="elkan", copy_x=False).get_params()
    weights = np.random.default_rng(0).random(len(X))
    theirs = sklearn.cluster.KMeans(**settings).fit(X.copy(), sample_weight=weights)
    ours = KMeans(**settings).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, strict=True)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), strict=True)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(X[:50], sample_weight=2) == pytest.approx(theirs.score(X[:50], sample_weight=2))


def test_every_kind_of_random_state():
    def centres(**settings):
        return KMeans(20, init="random", n_init=1, max_iter=1, **settings).fit(X).cluster_centers_.tobytes()

    assert centres() == centres(random_state=np.int64(0)) != centres(random_state=1)
    for kind in np.random.RandomState, np.random.default_rng:
        chance = kind(3)
        assert centres(random_state=kind(3)) == centres(random_state=chance) != centres(random_state=chance)
    assert centres(random_state=None) != centres(random_state=None)


def test_a_callable_init_is_called_for_each_run_and_the_best_wins():
    starts = []

    def init(rows, k, random_state):
        starts.append(rows[random_state.choice(len(rows), k, replace=False)])
        return starts[-1]

    best = KMeans(8, init=init, max_iter=2).fit(X)
    assert len({start.tobytes() for start in starts}) == 10
    assert best.inertia_ == min(KMeans(8, init=start, max_iter=2).fit(X).inertia_ for start in starts)


def test_warnings_and_verbose(capsys):
    with pytest.warns(RuntimeWarning, match="one run"):
        model = KMeans(4, init=X[:4].tolist(), n_init=5, verbose=1).fit(X)
    assert capsys.readouterr().out.count("Iteration") == model.n_iter_
    with pytest.warns(ConvergenceWarning, match="3 distinct rows"):
        KMeans(5).fit(np.repeat(np.eye(3), 50, 0))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 2.5}, "n_clusters"),
        ({"n_clusters": 601}, "600 rows"),
        ({"init": "best"}, "k-means"),
        ({"init": X[:3]}, "shape"),
        ({"n_init": "many"}, "n_init"),
        ({"effort": "great"}, "quick or normal"),
        ({"tol": -1}, "tol"),
        ({"algorithm": "full"}, "algorithm"),
        ({"metric": "manhattan"}, "cosine"),
        ({"threads": 1.5}, "threads"),
        ({"workers": -1}, "workers"),
        ({"device": "tpu"}, "device"),
        ({"master": "node1"}, "tcp://"),
    ],
)
def test_bad_parameters_are_named(settings, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        KMeans(**settings).fit(X)


def test_bad_input_is_named_and_leaves_the_model_as_it_was():
    model = KMeans(4).fit(FRAME)
    before = pickle.dumps(model)
    spoilt = np.c_[X, X]
    spoilt[17, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 17, column 2.*NaN"):
        model.fit(spoilt)
    with pytest.raises(ValueError, match=r"row 5.*weight"):
        model.fit(X, sample_weight=np.where(np.arange(600) == 5, -1, 1))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_the_input_is_not_copied(dtype):
    rows = np.random.default_rng(0).integers(0, 256, (80_000, 512), np.uint8).astype(dtype)
    model = KMeans(2, init="first", max_iter=2, threads=1).fit(rows[:100])
    model.predict(rows[:100])
    tracemalloc.start()
    model.fit(rows).predict(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 2


def test_predict_is_the_definition_for_one_row_and_for_many_blocks():
    rows = np.random.default_rng(0).integers(0, 4, (30_000, 16)).astype(np.float32)
    model = KMeans(300, init="first", max_iter=1).fit(rows[:1000])
    expected = oracle.nearest(rows, model.cluster_centers_)[0]
    np.testing.assert_array_equal(model.predict(rows), expected)
    assert [model.predict(row[None])[0] for row in rows[:50]] == expected[:50].tolist()


def test_a_large_model_labels_a_few_rows_as_it_does_many():
    rows, model = np.random.default_rng(0).integers(0, 2, (600, 128)).astype(float), KMeans(512)
    model.cluster_centers_ = rows[:512]
    labels = model.predict(rows[-3:])
    np.testing.assert_array_equal(labels, oracle.nearest(rows[-3:], rows[:512])[0].astype(np.int32), strict=True)
    rows[-1, 5] = np.nan
    with pytest.raises(ValueError, match="row 2"):
        model.predict(rows[-3:])


def test_predict_follows_centroids_changed_in_place():
    model = KMeans(4).fit(X)
    before = model.predict(X)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    np.testing.assert_array_equal(model.predict(X), 3 - before)


def test_centroids_set_by_hand_label_rows_of_their_width_only(tmp_path):
    model = KMeans(2)
    model.cluster_centers_ = X[:2]
    assert model.predict(X[:2]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="6 features"):
        model.predict(np.c_[X, X])
    with pytest.raises(ValueError, match="cannot be saved"):
        model.save(tmp_path)


@pytest.mark.parametrize(("offset", "dtype"), [(0, "float16"), (2**20, "float32"), (1e12, "float64")])
def test_transform_keeps_its_digits_far_from_the_origin(offset, dtype):
    rows = (np.random.default_rng(0).random((3000, 5)) * 8 + offset).astype(dtype)
    model = KMeans(100, max_iter=2).fit(rows)
    np.testing.assert_allclose(model.transform(rows), cdist(rows, model.cluster_centers_), rtol=1e-6, atol=1e-6)


def test_a_large_transform_on_threads_follows_changed_centroids_and_names_its_first_bad_row():
    rows = np.random.default_rng(0).random((12_000, 20))
    model = KMeans(300, init="first", max_iter=1, threads=3).fit(rows)
    model.transform(rows[:1])
    model.cluster_centers_[7] += 1
    np.testing.assert_allclose(model.transform(rows), cdist(rows, model.cluster_centers_), atol=1e-6)
    rows[[5000, 11_000], 2] = np.inf
    with pytest.raises(ValueError, match="row 5000, column 2"):
        model.transform(rows)


def test_transform_under_cosine_agrees_with_predict_and_score():
    model = KMeans(5, metric="cosine").fit(X)
    table = model.transform(X * 7)
    np.testing.assert_array_equal(table.argmin(axis=1), model.labels_)
    assert np.square(table.min(axis=1)).sum() == pytest.approx(-model.score(X))
    with pytest.raises(ValueError, match="row 1"):
        model.transform([[1, 0, 0], [0, 0, 0]])


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 8]}, cv=2).fit(FRAME)
    assert search.best_params_ == {"kmeans__n_clusters": 8}
    assert list(search.transform(FRAME).columns) == [f"kmeans{at}" for at in range(8)]


def test_save_and_load(tmp_path):
    model = KMeans(6, metric="cosine", random_state=4, n_init=2, effort="quick").fit(FRAME)
    model.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["centroids.npy", "labels.npy", "model.json"]
    loaded = kmrt.load(tmp_path)
    assert (loaded.get_params(), loaded.inertia_) == (model.get_params(), model.inertia_)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(loaded.predict(FRAME), model.labels_)
    np.testing.assert_array_equal(loaded.labels_, model.labels_)

    other = KMeans(2).fit(X)
    with pytest.raises(ValueError, match="overwrite=True"):
        other.save(tmp_path)
    other.save(tmp_path, overwrite=True)
    assert kmrt.load(tmp_path).n_clusters == 2
    np.testing.assert_array_equal(loaded.labels_, model.labels_)
