"""Fits within size limits, against SciPy's linear programming."""

import msgspec
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from kmrt.actors.wire import plain
from kmrt.algorithms.kmeans.programs import Fit, Predict
from kmrt.algorithms.limits import border, fit
from kmrt.errors import InputError
from kmrt.kernels.limits import flow
from tests.algorithms.running import run


def blobs(n, seed, columns=2, spread=4):
    chance = np.random.default_rng(seed)
    centres = chance.normal(size=(5, columns)) * spread
    return centres[chance.choice(5, n, p=[0.6, 0.2, 0.1, 0.07, 0.03])] + chance.normal(size=(n, columns))


def mostly_equal(n, seed):
    return blobs(n, seed) * (np.random.default_rng(seed).random((n, 1)) < 0.3)


TABLES = {
    "blobs": blobs,
    "far apart": lambda n, seed: blobs(n, seed, spread=3000),
    "wide": lambda n, seed: blobs(n, seed, columns=19, spread=1),
    "mostly equal": mostly_equal,
    "all equal": lambda n, _: np.full((n, 2), 7.0),
    "grid": lambda n, seed: np.random.default_rng(seed).integers(0, 3, (n, 2)).astype(np.float64),
    "outliers": lambda n, seed: np.random.default_rng(seed).standard_cauchy((n, 2)),
}


def squares(rows, centroids):
    return np.square(rows[:, None] - centroids).sum(axis=2)


def least_cost(costs, low, high, weights=None):
    """Return the optimum with rows that may be split, which without weights is the flow problem's."""
    (n, k), weights = costs.shape, np.ones(len(costs)) if weights is None else weights
    loads = sparse.kron(np.ones((1, n)), sparse.eye(k))
    once = sparse.kron(sparse.eye(n), np.ones((1, k)))
    bounds = np.repeat([high, -low], k)
    return linprog(costs.ravel(), sparse.vstack([loads, -loads]), bounds, once, weights).fun


@pytest.fixture
def small_borders(monkeypatch):
    """Make a small table's border a sample, as a large one's is."""
    monkeypatch.setattr(fit, "_SPELL", 3)
    monkeypatch.setattr(border, "_MOST_STRAYS", 8)
    monkeypatch.setattr(fit, "ITERATING_ROWS", 2)
    monkeypatch.setattr(fit, "final_rows", lambda k: 3)
    monkeypatch.setattr(fit, "_FEWEST_ROWS", 4)


@pytest.mark.usefixtures("small_borders")
@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(("k", "low", "high"), [(12, 20, 20), (7, 31, 37), (9, 22, None), (3, None, 90)])
def test_the_limits_hold_at_the_least_cost(name, k, low, high):
    rows = TABLES[name](240, k)
    model, emitted, _, _ = run(Fit(k=k, size_min=low, size_max=high, max_iter=k), rows)
    sizes = np.bincount(emitted["label"], minlength=k)
    assert (low or 0) <= sizes.min() <= sizes.max() <= (high or 240)
    assert model.limited.met
    assert sizes.tolist() == model.labelling.sizes.tolist() == model.limited.loads.tolist()
    costs = squares(rows, model.centroids)
    assert model.labelling.inertia == pytest.approx(costs[np.arange(240), emitted["label"]].sum(), rel=1e-12)
    assert model.labelling.inertia == pytest.approx(least_cost(costs, low or 0, high or 240), rel=1e-9)


@pytest.mark.usefixtures("small_borders")
@pytest.mark.parametrize(
    ("name", "weighted", "options"),
    [
        ("blobs", False, {"n_init": 2}),
        ("mostly equal", False, {"effort": "quick", "combiner": False}),
        ("far apart", True, {"sample": 150}),
        ("wide", True, {"metric": "cosine", "init": "random"}),
    ],
)
def test_any_blocks_and_any_resumption_give_one_answer(name, weighted, options):
    rows, weights = TABLES[name](300, 1), np.random.default_rng(1).uniform(0.5, 1.5, 300) if weighted else None
    rows[::37] = np.nan
    program = Fit(k=6, size_min=44, size_max=52, max_iter=4, skip_invalid=True, **options)
    whole = run(program, rows, weights)
    assert (whole.labels[::37] == -1).all()
    loads = np.bincount(whole.labels + 1, weights)[1:]
    assert 44 <= loads.min() <= loads.max() <= 52
    others = [run(program, rows, weights, block_rows=70, forgetful=True)]
    others += [
        run(program, rows, weights, state=msgspec.convert(plain(state), program.state_type))
        for state in whole.states[::-7]
    ]
    for other in others:
        assert other.result.centroids.tobytes() == whole.result.centroids.tobytes()
        assert other.labels.tolist() == whole.labels.tolist()


def test_limits_that_the_plain_fit_keeps_change_nothing():
    rows = blobs(500, 2)
    free, limited = run(Fit(k=5), rows), run(Fit(k=5, size_min=2, size_max=450), rows)
    assert limited.result.centroids.tobytes() == free.result.centroids.tobytes()
    assert limited.labels.tolist() == free.labels.tolist()
    assert limited.result.limited.pricing is None


def test_prices_give_the_same_rows_nearly_the_same_labels_and_new_rows_the_same_shares():
    rows = blobs(24_000, 3)
    fitted = run(Fit(k=8, size_min=490, size_max=510), rows[:4000])
    model = Predict(centroids=fitted.result.centroids, prices=fitted.result.limited.pricing.prices)
    labels = run(model, rows).labels
    assert labels.tolist() == (squares(rows, model.centroids) + model.prices).argmin(axis=1).tolist()
    assert np.count_nonzero(labels[:4000] != fitted.labels) < 8
    assert np.bincount(labels[4000:]) == pytest.approx(2500, rel=0.15)


@pytest.mark.parametrize("seed", range(8))
def test_weights_miss_the_limits_by_less_than_a_row_and_not_at_all_with_a_row_to_spare(seed):
    rows, chance = blobs(200, seed), np.random.default_rng(seed)
    weights = chance.integers(0, 9, 200) * 1.0 if seed % 2 else chance.lognormal(size=200)
    mean, heaviest = weights.sum() / 6, weights.max()
    for spare in 0, heaviest:
        low, high = max(mean - spare, 0), mean + spare
        model, emitted, _, _ = run(Fit(k=6, size_min=low, size_max=high, max_iter=5), rows, weights)
        loads = np.bincount(emitted["label"], weights, 6)
        miss = max(low - loads.min(), loads.max() - high)
        assert model.limited.loads == pytest.approx(loads)
        assert model.limited.met == (miss <= 1e-9)
        assert miss <= 1e-9 if spare else miss < heaviest
    assert model.labelling.inertia < (1.15 if seed % 2 else 1.4) * least_cost(
        squares(rows, model.centroids), low, high, weights
    )


def test_light_rows_even_out_loads_that_must_be_equal():
    weights = np.tile([1.0, 2, 3, 5, 9], 60)
    fitted = run(Fit(k=6, size_min=200, size_max=200), blobs(300, 4), weights)
    assert np.bincount(fitted.labels, weights).tolist() == [200] * 6


@pytest.mark.parametrize(("k", "n", "low", "high"), [(2, 6, 0.3, 0.3), (5, 13, 0, 0.3), (6, 50, 0.7, 0.9)])
def test_decimal_weights_meet_the_limits_that_they_add_up_to(k, n, low, high):
    model = run(Fit(k=k, size_min=low, size_max=high), blobs(n, 1), np.full(n, 0.1)).result
    assert model.limited.met
    assert round(10 * low) <= model.labelling.sizes.min() <= model.labelling.sizes.max() <= round(10 * high)


def test_slivers_of_weight_do_not_go_to_and_fro_between_equal_centroids(monkeypatch):
    def room(n_moves, *others, real=flow._room):
        assert n_moves < 1_000_000
        return real(n_moves, *others)

    monkeypatch.setattr(flow, "_room", room)
    rows, weights = blobs(400, 1), np.full(400, 0.1)
    program = Fit(k=18, start=np.resize(rows[:3], (18, 2)), size_min=2, size_max=3, max_iter=2, tol=0)
    model = run(program, rows, weights).result
    assert model.limited.met
    assert model.labelling.inertia == pytest.approx(least_cost(squares(rows, model.centroids), 2, 3, weights), rel=1e-9)


def test_a_sample_of_weightless_rows_is_refused():
    with pytest.raises(InputError, match="the sample holds no valid row with a weight above zero"):
        run(Fit(k=2, size_max=1, sample=2), blobs(100, 1), [0] * 98 + [1, 1])


def test_a_run_that_meets_the_limits_beats_a_cheaper_one_that_misses():
    rows, weights = blobs(30, 6), np.random.default_rng(6).integers(1, 9, 30) * 1.0
    starts, mean = rows[:8].reshape(2, 4, 2), weights.sum() / 4
    meets, misses, best = (
        run(Fit(k=4, start=start, size_min=mean - 1, size_max=mean + 1, max_iter=2), rows, weights).result
        for start in (*starts, starts)
    )
    assert misses.labelling.inertia < meets.labelling.inertia == best.labelling.inertia
    assert (meets.limited.met, misses.limited.met, best.limited.met) == (True, False, True)


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"size_min": 26}, None, "4 clusters of at least 26 need 104 rows, but the input has 100 rows.*at most 25"),
        ({"size_max": 24.9}, None, "4 clusters of at most 24 hold 96 rows.*at least 25, or a k of at least 5"),
        ({"size_min": 25, "skip_invalid": True}, None, "need 100 rows, but the input has 99 valid rows"),
        ({"size_min": 30, "size_max": 20}, None, "the minimum size, 30, is above the maximum, 20"),
        ({"size_max": float("nan")}, None, "must be a finite number"),
        ({"size_min": 60}, [2] * 100, "need a weight of 240, but the rows weigh 200 in all"),
        ({"size_max": 49.5}, [2] * 100, "hold a weight of 198, but the rows weigh 200 in all"),
        ({"size_max": 70}, [1] * 99 + [80], "one row weighs 80, which is above the maximum size of 70"),
        ({"size_min": 40}, [1] * 99 + [80], "leaves 99 for the other clusters, but 3 of at least 40 need 120"),
    ],
)
def test_limits_that_cannot_be_met_are_refused_with_the_arithmetic(options, weights, message):
    rows = blobs(100, 5)
    rows[3] = np.nan if options.get("skip_invalid") else 0
    with pytest.raises(InputError, match=message):
        run(Fit(k=4, **options), rows, weights)
