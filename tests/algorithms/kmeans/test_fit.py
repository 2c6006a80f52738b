import msgspec
import numpy as np
import pytest

from kmrt.algorithms.kmeans.programs import Fit, Predict
from kmrt.algorithms.views import sampled_rows
from kmrt.errors import BadRowError, InputError
from kmrt.events import Iteration, Picture
from tests import oracle
from tests.algorithms.running import run


def blobs(n, d, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, d)) + 2 * rng.normal(size=(12, d))[rng.integers(12, size=n)]).astype(dtype)


def as_bytes(value):
    return msgspec.msgpack.encode(value, enc_hook=lambda array: array.tobytes())


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 2, 7), (2000, 40, 50), (4000, 6, 260)])
def test_lloyd_follows_the_oracle(n, d, k):
    rows = blobs(n, d)
    outcome = run(Fit(k=k, start=rows[:k], tol=0), rows, block_rows=700)
    centroids, labels = oracle.lloyd(rows, rows[:k], 300)
    np.testing.assert_array_equal(outcome.labels, labels)
    np.testing.assert_allclose(outcome.result.centroids, centroids, rtol=1e-12, atol=1e-14)
    inertia = oracle.nearest(rows, centroids)[1].sum()
    assert outcome.result.labelling.inertia == pytest.approx(inertia, rel=1e-12)
    assert [event for event in outcome.events if isinstance(event, Iteration)][-1].inertia == pytest.approx(inertia)


PROGRAMS = [
    Fit(k=40, max_iter=4, picture=True, skip_invalid=True),
    Fit(k=9, init="random", n_init=2, max_iter=3, metric="cosine", skip_invalid=True, distances=True),
    Fit(k=9, init="first", sample=500, max_iter=4, skip_invalid=True),
    Fit(k=4, start=np.arange(4.0)[:, None].repeat(30, 1) * 100, max_iter=3, skip_invalid=True, combiner=False),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_one_answer_from_any_blocks_caches_and_snapshot(program):
    rows, weights = blobs(1500, 30, "float32"), np.random.default_rng(1).integers(0, 4, 1500) / 3
    rows[::97, 3] = np.nan
    expected = run(program, rows, weights)
    for step, state in enumerate(expected.states):
        again = run(program, rows, weights, block_rows=400 + step, state=state, forgetful=step % 2 == 0)
        assert as_bytes((again.result, again.emitted)) == as_bytes((expected.result, expected.emitted))
        assert as_bytes(again.states) == as_bytes(expected.states[step:])


def test_weights_act_as_repeats():
    rows, repeats = blobs(500, 3), np.random.default_rng(2).integers(0, 4, 500)
    program = Fit(k=6, start=rows[:6], tol=0)
    weighted, repeated = run(program, rows, repeats).result, run(program, rows.repeat(repeats, axis=0)).result
    np.testing.assert_allclose(weighted.centroids, repeated.centroids, rtol=1e-13)
    assert weighted.labelling.inertia == pytest.approx(repeated.labelling.inertia, rel=1e-13)


def test_predict_repeats_the_labels_of_an_unfinished_fit():
    rows = blobs(2000, 5, "float32")
    fitted = run(Fit(k=20, max_iter=2, distances=True), rows)
    predicted = run(Predict(centroids=fitted.result.centroids, distances=True), rows, block_rows=300)
    assert as_bytes((predicted.result, predicted.emitted)) == as_bytes((fitted.result.labelling, fitted.emitted))
    np.testing.assert_allclose(predicted.emitted["distance"] ** 2, oracle.nearest(rows, fitted.result.centroids)[1])


def test_the_best_of_several_starts_wins():
    rows = blobs(1000, 2)
    starts = np.stack([rows[:8], rows[8:16], rows[16:24]])
    each = [run(Fit(k=8, start=start), rows).result.labelling.inertia for start in starts]
    assert len(set(each)) > 1
    assert run(Fit(k=8, start=starts), rows).result.labelling.inertia == min(each)


@pytest.mark.parametrize(("n", "count"), [(10, 10), (10, 3), (1000, 999), (1001, 17)])
def test_a_sample_has_its_size_however_it_is_cut(n, count):
    whole = sampled_rows(0, n, n, count, seed=5)
    assert len(set(whole)) == count
    pieces = [sampled_rows(start, min(start + 7, n), n, count, seed=5) for start in range(0, n, 7)]
    np.testing.assert_array_equal(np.concatenate(pieces), whole)


def test_the_picture_lies_in_the_plane_of_the_data():
    rng = np.random.default_rng(3)
    flat = rng.normal(size=(3000, 2)) * [3, 1]
    rows = flat @ np.linalg.qr(rng.normal(size=(9, 2)))[0].T
    (picture,) = (event for event in run(Fit(k=3, picture=True), rows).events if isinstance(event, Picture))
    assert len(picture.points) == 2000
    np.testing.assert_allclose(np.hypot(*np.transpose(picture.points)), np.hypot(*flat[picture.rows].T), rtol=1e-4)


@pytest.mark.parametrize(
    ("value", "weight", "metric", "column", "cause"),
    [
        (np.nan, 1, "euclidean", 0, "not a number"),
        (-np.inf, 1, "euclidean", 0, "infinity"),
        (1, -1, "euclidean", None, "weight"),
        (1, np.nan, "euclidean", None, "weight"),
        (0, 1, "cosine", None, "zeros"),
    ],
)
def test_a_bad_row_is_named_or_skipped(value, weight, metric, column, cause):
    rows, weights = blobs(300, 3), np.ones(300)
    rows[250], weights[250] = value, weight
    with pytest.raises(BadRowError, match=cause) as caught:
        run(Fit(k=3, metric=metric), rows, weights, block_rows=100)
    assert (caught.value.row, caught.value.column) == (250, column)
    outcome = run(Fit(k=3, metric=metric, skip_invalid=True), rows, weights, block_rows=100)
    assert np.flatnonzero(outcome.labels < 0).tolist() == [250]
    assert outcome.result.labelling.n_skipped == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k": 0}, "at least 1"),
        ({"k": 11}, "only 10 rows"),
        ({"k": 2, "start": np.zeros((2, 2))}, r"shape \(2, 2\)"),
        ({"k": 2, "start": np.full((2, 3), np.nan)}, "NaN"),
        ({"k": 2, "tol": np.nan}, "tol"),
        ({"k": 2, "init": "best"}, "init must be"),
        ({"k": 5, "sample": 4}, "sample"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        run(Fit(**options), blobs(10, 3))


@pytest.mark.parametrize("given", [False, True])
def test_a_loud_constant_column_hides_no_cluster(given):
    groups = np.arange(500) % 5
    rows = np.column_stack([np.ones(500), (groups + np.arange(500) / 1e5) * 1e-25]).astype(np.float32)
    result = run(Fit(k=5, start=rows[[0, 1, 2, 3, 3]] if given else None), rows).result
    assert result.n_distinct is None
    assert result.labelling.sizes.tolist() == [100] * 5


def test_of_repeated_centroids_the_first_is_the_label():
    rows = np.random.default_rng(0).integers(0, 6, (2000, 2)).astype(np.float32)
    centroids = rows[:300] + np.float32(0.5)
    labels = run(Predict(centroids=centroids), rows, block_rows=700).labels
    np.testing.assert_array_equal(labels, oracle.nearest(rows, centroids)[0])
    fitted = run(Fit(k=300, start=centroids), rows, block_rows=700)
    np.testing.assert_array_equal(fitted.labels, oracle.nearest(rows, fitted.result.centroids)[0])
    assert (fitted.result.n_distinct, fitted.result.labelling.inertia) == (36, 0)


@pytest.mark.parametrize("tol", [0, 1e-3])
def test_a_fit_that_reports_no_progress_has_the_same_answer(tol):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    loud, silent = (run(Fit(k=9, init="first", tol=tol, progress=progress), rows) for progress in (True, False))
    assert silent.result.centroids.tobytes() == loud.result.centroids.tobytes()
    assert silent.result.n_iter == loud.result.n_iter > 2
    assert not any(isinstance(event, Iteration) for event in silent.events)
