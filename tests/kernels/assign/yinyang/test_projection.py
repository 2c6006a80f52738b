import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from kmrt.kernels.assign import Labeller, labeller, strategy
from kmrt.kernels.assign.frame import choose_frame
from kmrt.kernels.assign.yinyang.projection import new_basis, new_projected, project
from kmrt.kernels.definition import as_points, lengths
from kmrt.kernels.simd.cpu import PANEL
from tests.kernels.hard_rows import KINDS, defined_labels, hard_rows

MANY_ROWS = 10**9


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On a busy machine, BLAS's threads spin for seconds."""
    with threadpool_limits(1, "blas"):
        yield


def random_directions(rng, columns):
    return np.linalg.qr(rng.normal(size=(columns, columns)))[0]


def near_a_subspace(rng, n, columns=96, rank=8):
    rows = rng.normal(size=(n, rank)) @ random_directions(rng, columns)[:rank]
    return (rows + 0.02 * rng.normal(size=rows.shape)).astype(np.float32)


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize(("only", "dtype"), [("int8", "f4"), ("int16", "f4"), ("float32", "f4"), ("int8", "f8")])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_equal_the_definition_in_any_subspace(monkeypatch, kind, only, dtype, cosine):
    rng = np.random.default_rng(0)
    columns = 2 * PANEL + 5
    basis = new_basis(random_directions(rng, columns), 2 * PANEL)
    monkeypatch.setattr(strategy, "may_repay", lambda *_: True)
    monkeypatch.setattr(labeller, "choose_basis", lambda *_: basis)
    rows = hard_rows(kind, rng, (800, columns), dtype)
    rows[lengths(rows) == 0] = 1
    exact = rows / lengths(rows)[:, None] if cosine else rows
    centroids, points = (
        exact[100:].astype(dtype),
        as_points(rows[:131], norms=lengths(rows[:131]) if cosine else None),
    )
    projecting = Labeller(centroids, rows.dtype, cosine=cosine, n_rows=MANY_ROWS, only=only)
    np.testing.assert_array_equal(projecting.label(points).labels, defined_labels(exact[:131], centroids))
    assert ("projected", basis.width) in projecting._made


def test_threads_may_hold_bases_of_different_widths(monkeypatch):
    """That happens when the next labeller frees this one's basis, and another block's trial chooses anew."""
    rng = np.random.default_rng(4)
    rows, directions = rng.normal(size=(500, 96)).astype(np.float32), random_directions(rng, 96)
    monkeypatch.setattr(strategy, "may_repay", lambda *_: True)
    shared = Labeller(rows[100:], rows.dtype, only="int8")
    for width in 2 * PANEL, PANEL:
        shared._made["basis"] = new_basis(directions, width)
        labels = shared.label(as_points(rows[:100])).labels
        np.testing.assert_array_equal(labels, defined_labels(rows[:100], rows[100:]))


@pytest.mark.parametrize("outside", [0, 1e-4, 1, 1e4])
def test_projections_are_no_farther_apart_than_their_points(outside):
    """The bound is tight where the parts outside the subspace are parallel, and rounding is worst where they vanish."""
    rng, columns = np.random.default_rng(1), 200
    directions = random_directions(rng, columns)
    inside = rng.normal(size=(40, PANEL - 1)) @ directions[: PANEL - 1]
    rows = (inside + outside * rng.uniform(1, 2, (40, 1)) * directions[-1]).astype(np.float32)
    frame = choose_frame(np.vstack([rows[:4], -rows[:4]]), rows.dtype, False, None)
    frame, basis = frame._replace(offset=0 * frame.offset), new_basis(directions, PANEL)
    projected = project(as_points(rows), frame, basis, new_projected(40, basis)).astype(np.float64)
    true, found = (np.square(each[:, None] - each).sum(axis=2) for each in (rows * np.float64(frame.scale), projected))
    squares = np.square(projected).sum(axis=1)
    margin = (basis.widened(frame.rounding).relative - frame.rounding.relative) * (squares[:, None] + squares)
    assert (found - margin <= true).all() and (found + margin >= true).all()


def test_the_trial_projects_rows_near_a_subspace_and_not_noise():
    rng = np.random.default_rng(2)
    for rows, projects in (near_a_subspace(rng, 4100), True), (rng.normal(size=(4100, 96)).astype(np.float32), False):
        chosen = Labeller(rows[100:], rows.dtype, n_rows=MANY_ROWS, only="int8")
        labels = chosen.label(as_points(rows[:100])).labels
        np.testing.assert_array_equal(labels, defined_labels(rows[:100], rows[100:]))
        assert (chosen._made["basis"] is not None) == projects


def test_projections_are_given_up_when_later_rows_are_unlike_the_trials():
    rng = np.random.default_rng(3)
    centroids, unlike = near_a_subspace(rng, 4000), 1000 * rng.normal(size=(300, 96)).astype(np.float32)
    chosen = Labeller(centroids, np.float32, n_rows=MANY_ROWS, only="int16")
    for rows, goes_on in (centroids[:50], True), (unlike, False), (unlike[:50], False):
        np.testing.assert_array_equal(chosen.label(as_points(rows)).labels, defined_labels(rows, centroids))
        assert chosen._strategy.may_project == goes_on
