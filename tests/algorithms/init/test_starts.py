import msgspec
import numpy as np
import pytest

from kmrt.algorithms.init import auto
from kmrt.algorithms.init.sampling import weighted_sample
from kmrt.algorithms.init.summary import SeedingState
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.program import HeldBlock, Shape, Workspace, run_here
from kmrt.algorithms.views import Selection
from kmrt.errors import InputError
from kmrt.kernels.seeding.settling import group_rows, nearest_centres, settle
from kmrt.rows import Rows
from tests import oracle
from tests.algorithms.kmeans.test_fit import as_bytes, blobs
from tests.algorithms.running import run

FROM_A_SUMMARY = ["auto", "density", "canopy"]


@pytest.fixture
def sampling(monkeypatch):
    """Small inputs take the road of large ones."""
    monkeypatch.setattr(auto, "_TINY_JOB", 0)


def on_a_grid(side, size, seed):
    centres = 5.0 * np.argwhere(np.ones((side, side)))
    return centres.repeat(size, axis=0) + np.random.default_rng(seed).normal(size=(side * side * size, 2)), centres


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 2, 70), (1000, 5, 32), (50, 40, 3)])
def test_settling_is_lloyd_and_appraises_each_centre(n, d, k):
    rows = blobs(n, d)
    points = group_rows(rows, np.ones(n), nearest_centres(rows, rows[-k // 2 :].copy()))
    settled = settle(points, rows[:k], 0.0, 10**12, np.ones(len(points.order)))
    centres, labels = oracle.lloyd(rows, rows[:k], 1000)
    np.testing.assert_allclose(settled.centres, centres, atol=1e-10)
    squares = oracle.nearest(rows, centres)[1]
    np.testing.assert_allclose(settled.clusters["error"], np.bincount(labels, squares, k), atol=1e-9)
    without = [oracle.nearest(rows, np.delete(centres, centre, axis=0))[1].sum() for centre in range(k)]
    np.testing.assert_allclose(settled.clusters["utility"], np.array(without) - squares.sum(), atol=1e-8)


@pytest.mark.parametrize(("side", "size"), [(10, 60), (6, 1000)])
def test_the_default_finds_the_clusters_that_k_means_plus_plus_misses(side, size):
    excess = {"auto": [], "k-means++": []}
    for seed in range(4):
        rows, centres = on_a_grid(side, size, seed)
        best = run(Fit(k=len(centres), start=centres), rows).result.labelling.inertia
        for init, ratios in excess.items():
            ratios.append(run(Fit(k=len(centres), init=init, seed=seed), rows).result.labelling.inertia / best)
    assert max(excess["auto"]) < 1.005 < max(excess["k-means++"])


@pytest.mark.parametrize("init", FROM_A_SUMMARY)
@pytest.mark.parametrize(("n", "d"), [(600, 1), (9000, 3), (600, 200)])
def test_separate_clusters_are_found_in_any_dimension_and_unit(init, n, d):
    rng = np.random.default_rng(d)
    truth = rng.integers(6, size=n)
    rows = (rng.normal(size=(n, d)) + 15 * truth[:, None] * rng.choice([-1, 1], d)) * 10.0 ** rng.integers(-30, 30)
    labels = run(Fit(k=6, init=init, max_iter=1), rows).labels
    assert len(set(zip(truth, labels, strict=True))) == len(set(labels)) == 6


def hard_rows(kind):
    rows, weights = blobs(6000, 3, "float32"), None
    if kind == "one far row among equal ones":
        rows[:5990] = 1
    elif kind == "few rows with weight":
        weights = np.zeros(6000)
        weights[::700] = 1e-3
    elif kind == "weights":
        weights = np.random.default_rng(1).integers(0, 4, 6000) / 3
    return rows, weights


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("plain", {"n_init": 2}),
        ("weights", {"metric": "cosine", "sample": 5000}),
        ("one far row among equal ones", {}),
        ("few rows with weight", {}),
        ("weights", {"init": "density"}),
        ("plain", {"init": "canopy"}),
    ],
)
def test_one_start_from_any_blocks_caches_and_snapshot(sampling, kind, options):
    (rows, weights), program = hard_rows(kind), Fit(k=5, max_iter=1, **options)
    expected = run(program, rows, weights)
    assert expected.result.labelling.sizes.all()
    for step, state in list(enumerate(expected.states))[:8]:
        again = run(program, rows, weights, block_rows=1700 + step, state=state, forgetful=step % 2 == 0)
        assert as_bytes((again.result, again.emitted)) == as_bytes((expected.result, expected.emitted))
        assert as_bytes(again.states) == as_bytes(expected.states[step:])


def test_a_weighted_sample_stands_for_all_rows():
    rng = np.random.default_rng(0)
    rows, weights = rng.standard_t(3, size=(100_000, 2)), rng.exponential(size=100_000)
    steps = weighted_sample(Rules(Selection(), None, len(rows), 1), 10, 4000, (0, 0), SeedingState())
    sample = run_here(steps, [HeldBlock(Rows(rows, weights))], Workspace(Shape(*rows.shape, "float64", True)))
    assert 3000 < len(sample.rows) < 8000
    assert sample.weights.sum() == pytest.approx(weights.sum(), rel=0.05)
    errors = (oracle.nearest(points, rows[:10])[1] @ shares for points, shares in (sample, (rows, weights)))
    assert next(errors) == pytest.approx(next(errors), rel=0.05)


def test_rare_far_rows_get_their_own_centre_for_every_seed(sampling):
    rng = np.random.default_rng(0)
    moved, sentinel = rng.normal(size=(20_000, 2)), rng.random((6000, 2)).astype(np.float32)
    moved[-3:] += 1e4
    sentinel[4321] = -3e38
    for seed in range(60):  # enough that the far rows fall in the pilot sample now and then
        assert sorted(run(Fit(k=2, seed=seed), moved).result.labelling.sizes) == [3, 19_997]
        assert sorted(run(Fit(k=2, seed=seed), sentinel).result.labelling.sizes) == [1, 5999]


@pytest.mark.parametrize("init", FROM_A_SUMMARY)
def test_weightless_and_repeated_rows_mislead_no_start(sampling, init):
    for seed in range(10):
        weighted = run(Fit(k=2, init=init, seed=seed), [0.0, 1, 10, 11, 1e6], [1, 1, 1, 1, 0]).result
        assert sorted(weighted.centroids[:, 0]) == [0.5, 10.5]
    for copies in 50, 3000:
        for k in 1, 3, 5:
            repeated = run(Fit(k=k, init=init, tol=0, max_iter=10**6), np.eye(3).repeat(copies, axis=0)).result
            assert repeated.labelling.inertia == pytest.approx(2 * copies if k == 1 else 0, abs=1e-9)
            assert repeated.n_distinct == (3 if k == 5 else None)


def test_clusters_too_fine_for_float32_are_found():
    rng = np.random.default_rng(0)
    truth = rng.integers(12, size=3000)
    rows = rng.normal(size=(3000, 2)) + (30 * truth + 1e10 * (truth % 2))[:, None]
    labels = run(Fit(k=12, max_iter=1), rows).labels
    assert len(set(zip(truth, labels, strict=True))) == len(set(labels)) == 12


def test_a_small_input_starts_where_lloyd_would_end():
    rows = np.vstack([np.random.default_rng(0).random((20_000, 2)), [-9999, -9999]])
    for seed in range(5):
        assert run(Fit(k=20, seed=seed, tol=0), rows).result.n_iter == 2


def test_a_large_k_is_refused_by_the_quadratic_starts_alone():
    shape, program = Shape(10**6, 2, "float32"), Fit(k=5000, init="density")
    with pytest.raises(InputError, match="up to 4,096"):
        program.check(shape)
    msgspec.structs.replace(program, init="auto").check(shape)
