import msgspec
import numpy as np
import pytest

from kmrt.actors.wire import plain
from kmrt.algorithms.kmeans import balance, hubs
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.clustering import warning_of_sizes
from scripts.faults.workloads import small_growth
from tests.algorithms.limits.test_limits import TABLES
from tests.algorithms.running import run
from tests.oracle import nearest


def imbalance(labels, k, weights=None):
    sizes = np.bincount(labels, weights, k)
    return k * np.square(sizes).sum() / sizes.sum() ** 2


def embeddings(n_rows):
    """Return rows about 200 topics, whose lengths differ a little."""
    random = np.random.default_rng(0)
    topics, lengths = random.normal(size=(200, 96)), random.uniform(0.8, 1.2, 200)
    chosen = random.integers(0, 200, n_rows)
    return (topics[chosen] + 2 * random.normal(size=(n_rows, 96))) * lengths[chosen, None]


@pytest.mark.parametrize(
    ("name", "k", "options"),
    [
        ("blobs", 2, {}),
        ("blobs", 2, {"effort": "quick"}),
        ("outliers", 12, {}),
        ("outliers", 30, {"effort": "quick", "init": "k-means++"}),
        ("far apart", 8, {"metric": "cosine"}),
    ],
)
def test_clusters_come_out_even_and_each_label_is_the_nearest_centroid(name, k, options):
    rows = TABLES[name](2000, 1)
    assert imbalance(run(Fit(k=k, **options), rows).labels, k) > 1.2
    fitted = run(Fit(k=k, balance=True, **options), rows)
    assert fitted.result.imbalance == pytest.approx(imbalance(fitted.labels, k))
    assert fitted.result.imbalance <= 1.2
    points = rows / np.linalg.norm(rows, axis=1, keepdims=True) if "metric" in options else rows
    assert fitted.labels.tolist() == nearest(points, fitted.result.centroids)[0].tolist()


def test_weights_are_what_is_evened_out():
    rows = np.random.default_rng(0).random((2000, 2))
    weights = np.exp(6 * rows[:, 0])
    labels = run(Fit(k=10, balance=True), rows, weights).labels
    assert imbalance(labels, 10, weights) <= 1.2 < imbalance(labels, 10)


def test_the_normal_effort_frees_centroids_that_few_wide_rows_would_hold():
    rows = np.random.default_rng(0).normal(size=(4000, 40))
    quick, normal = (run(Fit(k=270, balance=True, effort=effort), rows).result for effort in ("quick", "normal"))
    assert normal.imbalance <= 1.2
    assert normal.labelling.inertia < 0.98 * quick.labelling.inertia


def test_equal_rows_stay_together_and_the_user_is_told():
    program = Fit(k=8, balance=True)
    model = run(program, TABLES["mostly equal"](600, 1)).result
    assert model.labelling.sizes.all()
    assert f"their imbalance is {model.imbalance:.2f}" in warning_of_sizes(program, model)


def test_a_few_distinct_rows_are_the_centroids():
    rows = np.random.default_rng(0).integers(0, 2, (300, 2)).astype(float)
    assert run(Fit(k=10, balance=True), rows).result.labelling.inertia == 0


def test_equal_rows_do_not_keep_the_rounds_going(monkeypatch):
    monkeypatch.setattr(balance, "_SPARE_OPERATIONS", {False: 0, True: 0})
    rows = embeddings(1500)
    rows[:300] = rows[0]
    fitted = run(Fit(k=30, balance=True), rows)
    assert fitted.result.n_iter < 12
    assert imbalance(fitted.labels[300:], 30) <= 1.2 < fitted.result.imbalance


def test_wide_clusters_are_not_the_first_that_every_query_probes(monkeypatch):
    queries, rows = np.split(embeddings(3300), [300])
    neighbours = np.argsort(np.square(rows).sum(axis=1) / 2 - queries @ rows.T, axis=1)[:, :5]

    def mean_rank():
        fitted = run(Fit(k=60, balance=True), rows)
        assert fitted.result.imbalance <= 1.2
        order = np.argsort(np.square(queries[:, None] - fitted.result.centroids).sum(axis=2), axis=1)
        return np.take_along_axis(np.argsort(order, axis=1), fitted.labels[neighbours], axis=1).mean()

    moved = mean_rank()
    monkeypatch.setattr(hubs, "_SHARE", 0)
    assert moved < 0.9 * mean_rank()


@pytest.mark.parametrize("is_wide", [False, True])
def test_any_blocks_and_any_resumption_give_one_answer(monkeypatch, is_wide):
    monkeypatch.setattr(balance, "_SPARE_OPERATIONS", {False: 0, True: 0})
    monkeypatch.setattr(balance, "_SAMPLE_ROWS", 5)
    rows, program = (
        embeddings(400) if is_wide else TABLES["outliers"](400, 2),
        Fit(k=9, balance=True, skip_invalid=True),
    )
    rows[::41] = np.nan
    with small_growth():
        whole = run(program, rows)
        assert {state.balancing.stage for state in whole.states if state.balancing} == {0, 1}
        assert is_wide == any(state.balancing.phase == "polishing" for state in whole.states[::-5] if state.balancing)
        others = [run(program, rows, block_rows=150, forgetful=True)]
        for state in whole.states[::-5]:
            others.append(run(program, rows, state=msgspec.convert(plain(state), program.state_type)))
    for other in others:
        assert other.result.centroids.tobytes() == whole.result.centroids.tobytes()
        assert other.labels.tolist() == whole.labels.tolist()


@pytest.mark.parametrize(("init", "takes_rounds"), [("auto", False), ("first", True)])
def test_the_quick_effort_takes_no_round_from_a_start_that_is_even(monkeypatch, init, takes_rounds):
    monkeypatch.setattr(balance, "_SPARE_OPERATIONS", {False: 0, True: 0})
    rows = np.sort(np.random.default_rng(0).random((6000, 2)), axis=0)
    fitted = run(Fit(k=150, balance=True, effort="quick", init=init), rows)
    assert (fitted.result.n_iter > 0) == takes_rounds
    assert fitted.result.imbalance == pytest.approx(imbalance(fitted.labels, 150))
    assert fitted.result.imbalance <= 1.2
