import numpy as np
import pytest
from scipy import sparse

from kmrt.algorithms.init import INITS
from kmrt.algorithms.init import sparse as sparse_starts
from kmrt.algorithms.kmeans.programs import Fit, Predict
from kmrt.data.sparse import as_csr
from kmrt.errors import BadRowError, InputError
from kmrt.events import Picture
from tests import oracle
from tests.algorithms.running import run


def documents(n_rows=600, n_columns=300, seed=0, topics=6):
    """Rows of a few words each, of which most come from the row's topic."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(n_rows), rng.integers(6, 14, n_rows))
    own = rows % topics * 12 + rng.integers(0, 12, len(rows))
    columns = np.where(rng.random(len(rows)) < 0.8, own, rng.integers(0, n_columns, len(rows)))
    return sparse.csr_array((rng.random(len(rows)) + 0.5, (rows, columns)), shape=(n_rows, n_columns))


def fitted(outcome):
    result = outcome.result
    return result.centroids.tobytes(), outcome.labels.tobytes(), result.labelling.inertia, result.n_iter


def hard_rows(kind, rng):
    rows = documents(400).toarray()
    if kind == "ties":
        rows = np.ceil(rows) * (rng.random((400, 1)) < 0.9)  # some are empty
    elif kind == "offset":
        rows[:, 0] = 1e7 + rng.integers(0, 3, 400)
    elif kind == "outliers":
        rows *= 10.0 ** rng.choice([0, 0, 0, -30, 30], (400, 1))
    elif kind == "long":
        rows = rng.normal(size=(400, 2500)) * (rng.random((400, 2500)) < rng.random((400, 1)))
    return rows * {"tiny": 1e-90, "huge": 1e90}.get(kind, 1)


@pytest.mark.parametrize("kind", ["plain", "ties", "offset", "outliers", "long", "tiny", "huge"])
@pytest.mark.parametrize("k", [1, 9, 140])
def test_labels_are_the_oracles(kind, k):
    rng = np.random.default_rng(k)
    rows = hard_rows(kind, rng)
    centroids = rows[rng.integers(0, 400, (k, 1 if kind == "ties" else 2))].mean(axis=1)
    centroids[0] = rows[0]
    outcome = run(Predict(centroids=centroids, distances=True), as_csr(sparse.csr_array(rows)), block_rows=150)
    labels, squares = oracle.nearest(rows, centroids)
    chosen = np.square(rows - centroids[outcome.labels]).sum(axis=1)
    np.testing.assert_allclose(chosen, squares, rtol=1e-13)
    np.testing.assert_allclose(outcome.emitted["distance"] ** 2, squares, rtol=1e-13)
    assert outcome.emitted["distance"][0] == 0
    if kind != "outliers":  # there rounding decides among distances that agree in every digit
        assert outcome.labels.tolist() == labels.tolist()


@pytest.mark.parametrize(("metric", "weighted"), [("euclidean", False), ("euclidean", True), ("cosine", True)])
def test_a_fit_from_a_given_start_has_the_centroids_of_the_dense_fit(metric, weighted):
    matrix = documents(n_columns=5000)  # most columns are unused
    weights = np.random.default_rng(1).integers(0, 4, 600) * 0.7 if weighted else None
    start = matrix[[0, 0, 1, 2, 3, 4, 5]].toarray()  # one cluster begins empty
    start += matrix.mean(axis=0)  # rows that share no column with any centroid would tie, up to rounding
    start[6, 4999] = 1
    program = Fit(k=7, start=start, metric=metric)
    found, dense = run(program, as_csr(matrix), weights, 128), run(program, matrix.toarray(), weights)
    np.testing.assert_allclose(found.result.centroids, dense.result.centroids, rtol=1e-13 * weighted)
    assert found.labels.tolist() == dense.labels.tolist() and found.result.n_iter == dense.result.n_iter > 2
    assert found.result.labelling.inertia == pytest.approx(dense.result.labelling.inertia, rel=1e-14)


@pytest.mark.parametrize(
    "options", [*({"init": init} for init in INITS), {"effort": "quick"}, {"metric": "cosine"}, {"sample": 300}]
)
def test_every_start_has_one_answer_and_resumes(options, monkeypatch):
    monkeypatch.setattr(sparse_starts, "sample_size", lambda *_: 120)
    rows, weights = as_csr(documents(n_columns=1000)), np.random.default_rng(0).integers(0, 3, 600)
    program = Fit(k=6, max_iter=4, picture=True, **options)
    whole = run(program, rows, weights)
    assert whole.result.labelling.sizes.min() > 0
    assert fitted(run(program, rows, weights, 170, forgetful=True)) == fitted(whole)
    for state in whole.states[1::2]:
        assert fitted(run(program, rows, weights, state=state)) == fitted(whole)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_default_start_finds_the_topics_and_the_picture_shows_them(metric):
    outcome = run(Fit(k=20, metric=metric, picture=True), as_csr(documents(2000, topics=20)))
    counts = np.bincount(outcome.labels * 20 + np.arange(2000) % 20, minlength=400).reshape(20, 20)
    assert len(set(counts.argmax(axis=1))) == 20 and counts.max(axis=1).sum() > 1980
    points = np.array(next(event for event in outcome.events if isinstance(event, Picture)).points)
    assert points.reshape(100, 20, 2).mean(axis=0).var(axis=0).sum() > 0.6 * points.var(axis=0).sum()


def test_a_far_row_that_a_uniform_sample_would_miss_gets_a_centroid(monkeypatch):
    monkeypatch.setattr(sparse_starts, "sample_size", lambda *_: 200)
    matrix = documents(5000)
    matrix.data[matrix.indptr[77]] = 1e4
    outcome = run(Fit(k=7, effort="quick"), as_csr(matrix))
    assert outcome.result.labelling.sizes[outcome.labels[77]] == 1


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("distinct", [1, 3])
def test_too_few_distinct_rows_are_counted(init, distinct):
    rows = sparse.csr_array(np.tile(np.eye(distinct, 5, -1), (10, 1)))  # the first is empty
    result = run(Fit(k=4, init=init), as_csr(rows)).result
    assert (result.n_distinct, result.labelling.inertia) == (distinct, 0)


def test_invalid_rows_are_named_or_skipped():
    matrix = documents(n_columns=1000)
    matrix.data[matrix.indptr[400] + 1] = np.nan
    matrix.data[matrix.indptr[500] : matrix.indptr[501]] = 0
    rows = as_csr(matrix)
    for program in Fit(k=3), Predict(centroids=np.eye(3, 1000)):
        with pytest.raises(BadRowError, match=f"row 400, column {matrix.indices[matrix.indptr[400] + 1]}: not a num"):
            run(program, rows, block_rows=256)
    with pytest.raises(BadRowError, match="row 50: it is all zeros"):
        run(Fit(k=3, metric="cosine"), rows[450:])
    labels = run(Fit(k=3, metric="cosine", skip_invalid=True), rows, block_rows=256).labels
    assert np.flatnonzero(labels < 0).tolist() == [400, 500]


def test_the_limits_allow_a_hashed_vocabulary():
    rows = as_csr(documents(2000, 1 << 20))
    assert run(Fit(k=2), rows).result.centroids.shape == (2, 1 << 20)
    with pytest.raises(InputError, match="k may be 1,024"):
        run(Fit(k=1025), rows)
