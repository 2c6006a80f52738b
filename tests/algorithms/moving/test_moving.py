import itertools
import math

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import kmrt
from kmrt.algorithms.moving import program as moving
from kmrt.algorithms.moving.program import Moving
from kmrt.algorithms.program import HeldBlock, Shape, Workspace, run_here
from kmrt.errors import InputError
from kmrt.events import Moment
from kmrt.kernels import diameter
from kmrt.rows import Rows
from tests import oracle
from tests.algorithms.kmeans.test_fit import as_bytes
from tests.algorithms.running import run


@pytest.fixture(params=["over moments", "over points"])
def either_way(request, monkeypatch):
    if request.param == "over points":
        monkeypatch.setattr(moving, "SHARED_CELLS", 0)


def closing_in(n, k, dimensions, seed=0):
    """Swarms that overlap at first, and draw together until t = 1.2."""
    rng = np.random.default_rng(seed)
    velocities = rng.normal(0, 8, (n, dimensions))
    places = rng.uniform(-20, 20, (k, dimensions))[np.arange(n) % k] + rng.normal(0, 0.3, (n, dimensions))
    return np.hstack([places - 1.2 * velocities, velocities])


def plain_moment(rows, k, t, limit):
    start, velocity = np.hsplit(rows, 2)
    points = start + t * velocity
    centres, labels = oracle.lloyd(points, points[:k], limit)
    return oracle.quality(points, centres, labels), centres


@pytest.mark.parametrize(("dimensions", "limit"), [(1, 50), (2, 50), (2, 2), (3, 50), (30, 5)])
def test_every_moment_follows_the_oracle(either_way, dimensions, limit):
    rows = closing_in(500, 6, dimensions)
    outcome = run(Moving(k=6, end=0.7, step=0.1, limit=limit, quality=0), rows, block_rows=200)
    qs, centres = zip(*(plain_moment(rows, 6, n * 0.1, limit) for n in range(8)), strict=True)
    np.testing.assert_allclose([event.q for event in outcome.events if isinstance(event, Moment)], qs, rtol=1e-12)
    assert (outcome.result.found, outcome.result.t) == (False, np.argmin(qs) * 0.1)
    np.testing.assert_allclose(outcome.result.centres, centres[np.argmin(qs)], rtol=1e-12)


def test_one_answer_either_way_from_any_snapshot(monkeypatch):
    def changes(states):
        return [state for state, _ in itertools.groupby(map(as_bytes, states))]

    rows, program, results = closing_in(300, 4, 2).round(), Moving(k=4, end=0.75, step=0.25, limit=3, quality=0), set()
    for shared_cells in 10**6, 0:
        monkeypatch.setattr(moving, "SHARED_CELLS", shared_cells)
        expected = run(program, rows)
        for step, state in enumerate(expected.states):
            again = run(program, rows, block_rows=130 + step, state=state, forgetful=step % 4 == 0)
            results.add(as_bytes(again.result))
            assert changes(again.states) == changes(expected.states[step:])
    assert len(results) == 1


def test_still_centres_do_not_keep_the_labels_of_an_earlier_moment(either_way):
    rows = closing_in(400, 3, 2)
    rows[:3, 2:] = 0
    shape, events = Shape(400, 4, "float64"), []
    steps = Moving(k=3, end=1, step=0.5, limit=1, quality=0).run(shape, Moving.state_type(), events.append)
    run_here(steps, [HeldBlock(Rows(rows))], Workspace(shape))
    expected = [plain_moment(rows, 3, t, 1)[0] for t in (0, 0.5, 1)]
    np.testing.assert_allclose([event.q for event in events if isinstance(event, Moment)], expected, rtol=1e-12)


def test_coinciding_centres_never_qualify(either_way):
    """The two points meet at t = 0, where both diameters are 0 as well."""
    rows = np.array([[1.0, 1, 0, 1], [1, 1, 0, -1]])
    assert run(Moving(k=2, end=1, step=1, limit=9, quality=math.inf), rows).result.t == 1
    never = run(Moving(k=2, end=0, step=1, limit=9, quality=math.inf), rows).result
    assert (never.found, never.q) == (False, math.inf)


@pytest.mark.parametrize(("end", "step", "count"), [(0.3, 0.1, 4), (0, 1, 1), (0.35, 0.1, 4), (3e6, 0.1, 30_000_001)])
def test_the_last_moment_counts(end, step, count):
    assert Moving(k=2, end=end, step=step, limit=1, quality=1).n_moments == count


def shapes(n):
    rng = np.random.default_rng(0)
    ball = rng.normal(size=(n, 3))
    angles = rng.uniform(0, 2 * np.pi, n)
    yield np.column_stack([np.cos(angles), np.sin(angles)])
    yield ball / np.linalg.norm(ball, axis=1, keepdims=True)
    yield rng.integers(0, 3, (n, 2)) / 10
    yield 1e15 + rng.integers(0, 9, (n, 1)) / 8
    yield rng.normal(size=(n, 7))


def test_diameters_are_exact():
    for points in shapes(1500):
        assert math.sqrt(diameter.squared_diameter(points, 0.0)) == pytest.approx(pdist(points).max(), rel=1e-15)


def test_diameters_compare_few_of_the_pairs(monkeypatch):
    compared, table = [], diameter.table_of_squares
    monkeypatch.setattr(diameter, "table_of_squares", lambda *given: compared.append(table(*given)) or compared[-1])
    for points in list(shapes(20_000))[:3]:
        compared.clear()
        diameter.squared_diameter(points, 0.0)
        assert 0 < sum(squares.size for squares in compared) < 20_000**2 / 2 / 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": 1}, "K must be"),
        ({"k": 6}, "N = 5"),
        ({"step": 0}, "dT"),
        ({"step": 1e-300}, "100,000,000 moments"),
        ({"end": 1e120, "step": 1e119}, "beyond the limit"),
        ({"velocities": np.ones((5, 3))}, "one shape"),
        ({"velocities": np.where(np.eye(5, 2, -3), np.nan, 1)}, r"velocities\[3, 0\]: not a number"),
    ],
)
def test_the_function_refuses_bad_input(change, cause):
    given = {"positions": np.eye(5, 2), "velocities": np.ones((5, 2)), "k": 2, "end": 1, "step": 1, "quality": 1}
    with pytest.raises(InputError, match=cause):
        kmrt.moving_points(**given | change)


def test_the_function_takes_lists_of_whole_numbers():
    found = kmrt.moving_points([[0], [4], [1], [5]], [[0], [2], [0], [2]], 2, end=9, step=1, quality=0.11)
    assert (found.found, found.t, found.q, found.centres.tolist()) == (True, 3, 0.1, [[0.5], [10.5]])
