import numpy as np
import pytest

from kmrt.algorithms.init import auto, stages
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.events import Iteration, Seeding
from kmrt.kernels.definition import as_points
from kmrt.kernels.seeding.neighbours import lists_by, search, shortlists
from kmrt.kernels.seeding.squares import most_levels, quantize
from tests import oracle
from tests.algorithms.kmeans.test_fit import as_bytes
from tests.algorithms.running import run


@pytest.fixture
def growing(monkeypatch):
    """Small inputs take the road of large ones."""
    monkeypatch.setattr(auto, "_TINY_JOB", 0)
    monkeypatch.setattr(auto, "_FEW_CENTRES", 0)
    monkeypatch.setattr(stages, "_FEWEST_ROWS", 256)


def mixture(n, d, k, seed=0, spread=6):
    rng = np.random.default_rng(seed)
    centres, truth = spread * rng.normal(size=(k, d)), rng.integers(k, size=n)
    return (centres[truth] + rng.normal(size=(n, d))).astype(np.float32), truth


@pytest.mark.parametrize(("d", "width"), [(3, 4), (16, 16), (37, 24)])
@pytest.mark.parametrize("in_int16", [False, True])
def test_the_search_ranks_the_listed_centres(d, width, in_int16):
    rng = np.random.default_rng(d)
    rows, centres = (rng.normal(size=(count, d)).astype(np.float32) for count in (300, 50))
    if in_int16:
        rows[0], centres[0] = 9, -9  # as far apart as int16 may hold them
        limit, expected = most_levels(d), np.rint(rows.astype(float) * 2000)
        rows, centres = (quantize(as_points(points), 2000.0) for points in (rows, centres))
        np.testing.assert_array_equal(rows, expected.clip(-limit, limit))
    candidates = np.stack([rng.permutation(50)[:width] for _ in range(7)]).astype(np.int32)
    candidates[0, 2:] = -1
    candidates[1:, 0], candidates[1:, 1:] = 0, [1 + rng.permutation(49)[: width - 1] for _ in range(6)]
    lists = lists_by((np.arange(300, dtype=np.int32) + 1) % 7, candidates, centres)
    listed = candidates[lists.anchors]
    squares = np.where(listed < 0, np.inf, np.square(rows[:, None] - centres[listed], dtype=float).sum(axis=2))
    ranked = np.take_along_axis(listed, squares.argsort(axis=1, kind="stable"), axis=1)
    found = search(as_points(rows), lists, centres)
    np.testing.assert_array_equal(found.labels, ranked[:, 0])
    np.testing.assert_allclose(found.squares, np.sort(squares, axis=1)[:, :2], rtol=1e-5)
    np.testing.assert_array_equal(shortlists(as_points(rows), lists, centres, 4), ranked[:, :4])


@pytest.mark.parametrize(
    ("n", "weighted", "options"),
    [(14_000, False, {}), (3000, True, {"metric": "cosine", "effort": "quick"}), (600, True, {"sample": 500})],
)
def test_one_answer_from_any_blocks_caches_and_snapshot(growing, n, weighted, options):
    rows, program = mixture(n, 20, 30, spread=1)[0], Fit(k=8, max_iter=6, **options)
    weights = np.random.default_rng(1).integers(0, 4, n) / 3 if weighted else None
    expected = run(program, rows, weights)
    assert any(isinstance(event, Seeding) for event in expected.events)
    for step in 0, len(expected.states) // 3, len(expected.states) - 4:
        again = run(program, rows, weights, n // 2 - step, expected.states[step], forgetful=step > 0)
        assert as_bytes((again.result, again.emitted)) == as_bytes((expected.result, expected.emitted))
        assert as_bytes(again.states[-1]) == as_bytes(expected.states[-1])


@pytest.mark.parametrize(("n", "d", "k", "spread"), [(9000, 20, 150, 6), (4000, 100, 60, 1.5), (15_000, 3, 200, 400)])
def test_the_true_clusters_are_found_at_large_k(n, d, k, spread):
    assert auto.grows(n, d, k)
    for seed in range(3):
        rows, truth = mixture(n, d, k, seed, spread)
        labels = run(Fit(k=k, seed=seed), rows).labels
        assert len(set(zip(truth, labels, strict=True))) == len(set(labels)) == k


@pytest.mark.parametrize("effort", ["quick", "normal"])
@pytest.mark.parametrize("far", [3e2, 3e38])
def test_rare_far_rows_get_their_own_centre(growing, effort, far):
    rows = mixture(8000, 20, 4)[0]
    rows[4000:4003] = far
    for seed in range(4):
        assert run(Fit(k=8, seed=seed, effort=effort), rows).result.labelling.sizes.min() == 3


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_too_few_distinct_or_weighty_rows_are_told(growing, effort):
    repeated = run(Fit(k=9, effort=effort), np.eye(20, dtype=np.float32)[:6].repeat(900, axis=0)).result
    assert (repeated.n_distinct, repeated.labelling.inertia) == (6, 0)
    rows, weights = mixture(5000, 20, 9)[0], np.zeros(5000)
    weights[::500] = 1
    assert run(Fit(k=10, effort=effort), rows, weights).result.labelling.inertia == pytest.approx(0, abs=1e-9)


def test_the_quick_effort_replaces_a_few_empty_clusters_without_iterating():
    rows = mixture(3000, 20, 200, spread=0.5)[0]
    for seed in range(3):
        result = run(Fit(k=1200, effort="quick", seed=seed), rows).result
        assert result.n_iter == 0 and len(np.unique(result.centroids, axis=0)) == 1200


def test_wide_rows_end_in_no_one_row_clusters():
    rows = np.random.default_rng(0).normal(size=(3000, 200)).astype(np.float32)
    sizes = {init: run(Fit(k=150, init=init), rows).result.labelling.sizes for init in ("auto", "k-means++")}
    assert sizes["auto"].min() > 1 == sizes["k-means++"].min()


@pytest.mark.parametrize("init", ["auto", "random"])
def test_the_quick_effort_reports_exactly_and_is_near_the_best(init):
    rows = mixture(40_000, 20, 200, spread=0.3)[0]
    quick, normal = (run(Fit(k=70, init=init, effort=effort, max_iter=30), rows) for effort in ("quick", "normal"))
    labels, squares = oracle.nearest(rows, quick.result.centroids)
    np.testing.assert_array_equal(quick.labels, labels)
    assert quick.result.labelling.inertia == pytest.approx(squares.sum(), rel=1e-12)
    assert 1 < quick.result.labelling.inertia / normal.result.labelling.inertia < 1.05


def test_the_default_ends_on_a_plain_step_and_without_tol_when_nothing_moves():
    rows = np.random.default_rng(0).random((60_000, 3))
    default, whole = run(Fit(k=20), rows), run(Fit(k=20, tol=0, max_iter=1000), rows)
    last = default.states[-2].lloyd.centroids
    np.testing.assert_allclose(default.result.centroids, oracle.lloyd(rows, last, 1)[0], atol=1e-12)
    final = [event for event in default.events if isinstance(event, Iteration)][-1]
    assert default.result.converged and final.gain < final.gain_goal
    assert whole.result.converged and whole.result.n_iter > default.result.n_iter
    np.testing.assert_allclose(whole.result.centroids, oracle.lloyd(rows, whole.result.centroids, 1)[0], atol=1e-12)


def test_blocks_with_no_sampled_row_change_nothing(growing):
    rows, weights = mixture(9000, 20, 8)[0], np.ones(9000)
    weights[:3000], rows[3000:4000, 0] = 0, np.nan
    program = Fit(k=8, effort="quick", skip_invalid=True)
    whole, split = (run(program, rows, weights, block_rows) for block_rows in (9000, 1000))
    assert as_bytes((split.result, split.emitted)) == as_bytes((whole.result, whole.emitted))
    assert whole.result.labelling.inertia < 1.1 * 5000 * 20


@pytest.mark.parametrize("row_type", ["float64", "float16", "uint8"])
@pytest.mark.long
def test_every_type_of_row_is_grown_alike(growing, row_type):
    rows, truth = mixture(3000, 20, 8)
    labels = run(Fit(k=8), (3 * rows + 128).round().clip(0, 255).astype(row_type)).labels
    assert len(set(zip(truth, labels, strict=True))) == len(set(labels)) == 8


def test_a_far_row_in_the_pilot_keeps_its_centre(growing):
    rows = mixture(6000, 20, 4)[0]
    rows[::1500] = 1e4 * np.random.default_rng(0).normal(size=(4, 20))
    for seed in range(16):  # enough that some far row falls in the pilot
        assert run(Fit(k=12, seed=seed, effort="quick"), rows).result.labelling.inertia < 2e5


def test_one_cluster_may_need_nearly_all_the_centres():
    rows = np.eye(150, dtype=np.float32)[np.random.default_rng(0).integers(150, size=3000)]
    auto, greedy = (run(Fit(k=120, init=init), rows).result.labelling.inertia for init in ("auto", "k-means++"))
    assert auto < 1.1 * greedy


def test_one_huge_weight_hides_no_other_row(growing):
    (rows, truth), weights = mixture(3000, 20, 8), np.ones(3000)
    weights[777] = 1e15
    labels = run(Fit(k=8), rows, weights).labels
    assert len(set(zip(truth, labels, strict=True))) == len(set(labels)) == 8
    weights[:], weights[1] = 1e-100, 1e50
    assert len(run(Fit(k=8, sample=600), np.ones((3000, 20), np.float32), weights).result.centroids) == 8


def test_the_quick_effort_looks_beyond_a_sample_that_has_too_few_distinct_rows():
    rows = np.zeros((30_000, 20), np.float32)
    rows[::1500] = mixture(20, 20, 20)[0]
    result = run(Fit(k=12, init="first", effort="quick"), rows).result
    assert result.n_distinct is None and result.labelling.sizes.all()


def test_few_wide_rows_take_fewer_passes_and_still_beat_k_means_plus_plus(growing, monkeypatch):
    rows = mixture(1500, 300, 10, spread=3)[0]
    lean, plain = run(Fit(k=20), rows), run(Fit(k=20, init="k-means++"), rows)
    monkeypatch.setattr(stages._Job, "is_lean", False)
    assert len(lean.states) < 0.8 * len(run(Fit(k=20), rows).states)
    assert lean.result.labelling.inertia < plain.result.labelling.inertia
