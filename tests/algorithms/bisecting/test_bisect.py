from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import sparse

from kmrt import BisectingKMeans
from kmrt.algorithms.bisecting import splits
from kmrt.algorithms.bisecting.program import Bisect
from kmrt.algorithms.bisecting.tree import PredictByTree, Tree
from kmrt.errors import InputError
from tests.algorithms.running import run

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(3000, 3)) + 5 * RNG.integers(0, 3, (3000, 3))
WEIGHTS = RNG.integers(0, 4, 3000)


def plain_descent(rows, model):
    k, centres = len(model.centroids), model.tree.centres
    nodes = np.full(len(rows), k)
    for split, pair in enumerate(model.tree.children):
        here = nodes == k + split
        nodes[here] = pair[np.square(rows[here, None] - centres[pair]).sum(axis=2).argmin(axis=1)]
    return nodes


def as_bytes(outcome):
    model = outcome.result
    return [part.tobytes() for part in (model.centroids, model.tree.children, model.tree.centres, outcome.labels)]


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_labels_follow_the_tree_and_each_split_goes_to_the_highest_score(strategy):
    outcome = run(Bisect(k=12, strategy=strategy), ROWS)
    model, centres = outcome.result, outcome.result.centroids
    np.testing.assert_array_equal(outcome.labels, plain_descent(ROWS, model))
    np.testing.assert_allclose(centres, [ROWS[outcome.labels == cluster].mean(axis=0) for cluster in range(12)])
    assert model.labelling.inertia == pytest.approx(np.square(ROWS - centres[outcome.labels]).sum())
    for count in range(1, 12):
        before, after = model.tree.cut(count), model.tree.cut(count + 1)
        groups = [ROWS[before[outcome.labels] == group] for group in range(count)]
        scores = [len(rows) * (rows.var(axis=0).sum() if strategy == "biggest_inertia" else 1) for rows in groups]
        assert scores[before[np.argmax(before != after)]] == max(scores)


@pytest.mark.parametrize("options", [{}, {"init": "random", "n_init": 2}, {"init": "k-means++", "metric": "cosine"}])
def test_one_answer_for_any_blocks_lost_caches_and_resumes_and_smaller_fits_nest(options, monkeypatch):
    program = Bisect(k=7, **options)
    whole = run(program, ROWS, WEIGHTS)
    monkeypatch.setattr(splits, "GATHERED_BYTES", 50_000)  # so that most steps are passes
    assert as_bytes(run(program, ROWS, WEIGHTS, block_rows=1100, forgetful=True)) == as_bytes(whole)
    assert as_bytes(run(program, ROWS, WEIGHTS, 700, state=whole.states[len(whole.states) // 2])) == as_bytes(whole)
    smaller = run(replace(program, k=3), ROWS, WEIGHTS)
    np.testing.assert_array_equal(whole.result.tree.cut(3)[whole.labels], smaller.labels)


@pytest.mark.parametrize("rare", [[[1.0], [1e90], [2.0]], [[np.nextafter(0.1, 1)], [-1e-30], [0.2]]])
def test_every_distinct_row_gets_a_cluster_among_many_repeats(rare):
    rows = np.concatenate([np.full((5000, 1), 0.1), rare, [[np.nan]]])
    outcome = run(Bisect(k=6, skip_invalid=True), rows)
    model = outcome.result
    assert (model.n_distinct, model.labelling.inertia, outcome.labels[-1]) == (4, 0, -1)
    assert sorted(model.labelling.sizes) == [0, 0, 1, 1, 1, 5000]
    model.tree.check(model.centroids)


def test_a_tree_that_loops_or_misses_a_cluster_is_refused():
    model = run(Bisect(k=3), ROWS).result
    for children in [[0, 1], [2, 4]], [[4, 0], [1, 1]], [[4, 0]]:
        tree = replace(model.tree, children=np.array(children, np.int32))
        with pytest.raises(InputError, match="tree does not match"):
            run(PredictByTree(centroids=model.centroids, tree=tree), ROWS)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_rows_take_the_nearer_centre_also_where_dot_products_cancel(offset):
    rows = np.column_stack([ROWS * (ROWS > 3), np.full(len(ROWS), offset)])
    model = BisectingKMeans(12).fit(sparse.csr_array(rows))
    tree = Tree(*model._arrays().values())
    fitted = SimpleNamespace(centroids=model.cluster_centers_, tree=tree)
    np.testing.assert_array_equal(model.labels_, plain_descent(rows, fitted))
