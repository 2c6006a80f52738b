import inspect
import pickle

import numpy as np
import pytest
import sklearn.cluster
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_checks

import kmrt
from kmrt import BisectingKMeans, KMeans, MiniBatchKMeans
from tests import oracle
from tests.estimator.test_estimator import EXPECTED_FAILURES, X

MIDDLES = 20.0 * np.indices((2, 2, 2)).reshape(3, -1).T
IN_ORDER = MIDDLES.repeat(100, axis=0) + np.random.default_rng(0).normal(size=(800, 3))


@estimator_checks.parametrize_with_checks(
    [MiniBatchKMeans(3), BisectingKMeans(3)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"])
def test_scikit_learns_parameters_are_all_there(name):
    ours, theirs = (inspect.signature(getattr(home, name)).parameters for home in (kmrt, sklearn.cluster))
    assert [(one.name, one.kind) for one in ours.values()][: len(theirs)] == [
        (one.name, one.kind) for one in theirs.values()
    ]
    assert {name for name in theirs if ours[name].default != theirs[name].default} <= {"init", "random_state"}


def test_the_fronts_give_the_bytes_of_kmeans():
    assert (
        MiniBatchKMeans(20).fit(X).cluster_centers_.tobytes()
        == KMeans(20, effort="quick").fit(X).cluster_centers_.tobytes()
    )
    model = KMeans(5, random_state=2).fit(X, sample_weight=X[:, 0] ** 2)
    found = kmrt.k_means(X, 5, sample_weight=X[:, 0] ** 2, random_state=2, return_n_iter=True)
    np.testing.assert_equal(found, (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_))


@pytest.mark.parametrize("trials", [None, 4])
def test_kmeans_plusplus_gives_distinct_rows_that_have_a_weight(trials):
    centres, indexes = kmrt.kmeans_plusplus(IN_ORDER, 8, sample_weight=np.arange(800) % 2, n_local_trials=trials)
    np.testing.assert_array_equal(centres, IN_ORDER[indexes], strict=True)
    assert sorted(indexes // 100) == list(range(8))
    assert (indexes % 2).all()
    assert sorted(kmrt.kmeans_plusplus(np.ones((4, 3)), 4, n_local_trials=trials)[1]) == [0, 1, 2, 3]


def test_a_bisecting_model_keeps_its_tree_when_saved_or_pickled(tmp_path):
    rows = np.random.default_rng(0).random((2000, 3))
    model = BisectingKMeans(20, bisecting_strategy="largest_cluster").fit(rows)
    assert (model.labels_ != oracle.nearest(rows, model.cluster_centers_)[0]).any()
    model.save(tmp_path)
    for copy in kmrt.load(tmp_path), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.predict(rows), model.labels_, strict=True)
        np.testing.assert_array_equal(copy.cut_tree(5), model.cut_tree(5))
        assert copy.score(rows) == -model.inertia_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_search_gives_the_nearest_in_order_for_one_row_or_many(metric):
    model = KMeans(40, metric=metric).fit(X)
    rows = np.random.default_rng(1).normal(3, 3, (3000, 3))
    for _ in range(2):
        table = cdist(
            rows / np.linalg.norm(rows, axis=1)[:, None] if metric == "cosine" else rows, model.cluster_centers_
        )
        distances, labels = model.search(rows, 5)
        np.testing.assert_array_equal(labels, table.argsort(axis=1, kind="stable")[:, :5])
        np.testing.assert_allclose(distances, np.sort(table)[:, :5])
        np.testing.assert_equal(model.search(rows[7:8], 5), (distances[7:8], labels[7:8]))
        model.cluster_centers_[20:] = model.cluster_centers_[:20]
    for n in 0, 41:
        with pytest.raises(ValueError, match="from 1 to the model's 40 clusters"):
            model.search(rows, n)


def test_invalid_rows_stop_every_method_unless_they_are_skipped():
    rows = X.copy()
    rows[0], rows[2, 1] = 0, np.nan
    valid, model = np.delete(rows, [0, 2], axis=0), KMeans(4, metric="cosine", skip_invalid=True).fit(rows)
    np.testing.assert_array_equal(model.labels_, np.insert(model.predict(valid), [0, 1], -1))
    np.testing.assert_allclose(model.transform(rows), np.insert(model.transform(valid), [0, 1], np.nan, axis=0))
    np.testing.assert_equal(model.search(rows[:1], 2), ([[np.nan] * 2], [[-1] * 2]))
    assert model.score(rows) == model.score(valid) == -model.inertia_
    before = model.cluster_centers_.copy()
    np.testing.assert_array_equal(model.partial_fit(rows[:1]).cluster_centers_, before)
    model.skip_invalid = False
    for method in model.predict, model.transform, model.partial_fit, lambda rows: model.search(rows, 2):
        with pytest.raises(ValueError, match=r"row 1, column 1.*skip_invalid=True"):
            method(rows[1:3])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_centroid_is_at_no_distance_from_itself(metric, dtype):
    model = KMeans(metric=metric)
    centroids = np.random.default_rng(0).normal(1, size=(50, 40))
    model.cluster_centers_ = (centroids / np.linalg.norm(centroids, axis=1)[:, None]).astype(dtype)
    np.testing.assert_array_equal(model.transform(model.cluster_centers_) == 0, np.eye(50, dtype=bool))


@pytest.mark.parametrize("weighted", [False, True])
def test_partial_fit_keeps_each_centroid_the_mean_of_all_its_rows(weighted):
    weights, model, labels = np.arange(800) % 7 + 1.0, KMeans(8), np.empty(800, int)
    for first in range(4):
        model.partial_fit(IN_ORDER[first::4], sample_weight=weights[first::4] if weighted else None)
        labels[first::4] = model.labels_
    means = [np.average(IN_ORDER[labels == at], 0, weights[labels == at] if weighted else None) for at in range(8)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-12)


def test_a_loaded_model_is_updated_as_the_saved_one_is(tmp_path):
    model = KMeans(8).fit(IN_ORDER[::3])
    for first in 1, 2:
        model.save(tmp_path, overwrite=True)
        loaded = kmrt.load(tmp_path).partial_fit(IN_ORDER[first::3])
        assert loaded.cluster_centers_.tobytes() == model.partial_fit(IN_ORDER[first::3]).cluster_centers_.tobytes()
    loaded.save(tmp_path, overwrite=True)
    info = kmrt.data.model.read_info(tmp_path)
    assert (info.sizes, info.n_rows, info.files) == ([100] * 8, 800, ["centroids.npy"])
    assert info.inertia == pytest.approx(-model.score(IN_ORDER))


def test_a_sorted_stream_gets_a_centroid_for_each_group_unless_clusters_must_stay():
    def groups_found(model):
        for batch in np.split(IN_ORDER, 8):
            model.partial_fit(batch)
        return int((cdist(MIDDLES, model.cluster_centers_).min(axis=1) < 1).sum())

    assert groups_found(MiniBatchKMeans(8)) == 8
    assert groups_found(MiniBatchKMeans(8, reassignment_ratio=0)) == groups_found(KMeans(8)) < 8


@pytest.mark.filterwarnings("ignore:There is only 1 distinct row")
def test_later_rows_fill_the_clusters_that_the_first_left_empty():
    model = KMeans(4).partial_fit(np.zeros((10, 3))).partial_fit(IN_ORDER)
    assert len(np.unique(model.labels_)) == 4


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_method_takes_sparse_rows_as_it_takes_dense_ones(metric):
    rng = np.random.default_rng(0)
    dense = rng.random((400, 30)) * (rng.random((400, 30)) < 0.3)
    dense[7] = dense[:, ::3] = 0  # so many unused columns that they are left out
    rows, options = sparse.coo_matrix(dense), {"metric": metric, "skip_invalid": True}
    one, other = (BisectingKMeans(6, **options).fit(table) for table in (rows, dense))
    np.testing.assert_array_equal(one.labels_, other.labels_)
    np.testing.assert_allclose(one.transform(rows), one.transform(dense))
    np.testing.assert_allclose(one.search(rows, 4), one.search(dense, 4))
    one, other = (
        MiniBatchKMeans(6, init=dense[:6], **options).fit(dense[:99]).partial_fit(table * 3) for table in (rows, dense)
    )
    np.testing.assert_allclose(one.cluster_centers_, other.cluster_centers_)
    centres, indexes = kmrt.kmeans_plusplus(rows, 5)
    np.testing.assert_array_equal(centres, dense[indexes])


def two_rows(rows, n_clusters, random_state):
    return rows[random_state.choice(rows.shape[0], n_clusters, replace=False)]


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_function_gives_the_start(kind, form):
    rows, sizes = np.repeat([[0.0, 1], [0, 2], [50, 1], [50, 4]], [10, 20, 30, 40], axis=0), []

    def init(rows, n_clusters, random_state):
        sizes.append(rows.shape[0])
        return two_rows(rows, n_clusters, random_state)

    model = kind(4, init=init, n_init=1).fit(form(rows))
    assert (sorted(np.bincount(model.labels_)), model.inertia_) == ([10, 20, 30, 40], 0)
    assert sizes == ([100, 70, 30] if kind is BisectingKMeans else [100])
    np.testing.assert_array_equal(model.predict(form(rows)), model.labels_)


def test_bisecting_from_a_function_skips_rows_and_stops_at_equal_ones():
    rows = np.array([[0.0], [0], [np.nan], [7], [7], [9], [30]])
    with pytest.raises(ValueError, match="row 2"):
        BisectingKMeans(2, init=two_rows).fit(rows)
    with pytest.raises(ValueError, match="k is 9"):
        BisectingKMeans(9, init=pytest.fail).fit(rows)
    with pytest.warns(ConvergenceWarning):
        model = BisectingKMeans(5, init=two_rows, skip_invalid=True).fit(rows, sample_weight=[1, 1, 1, 1, 2, 1, 0])
    np.testing.assert_array_equal(model.cluster_centers_[model.labels_[[0, 3, 5, 6]], 0], [0, 7, 9, 9])
    assert model.labels_[2] == -1
