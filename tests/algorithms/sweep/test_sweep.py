import copy

import numpy as np
import pytest
from sklearn.metrics import calinski_harabasz_score, silhouette_score

import kmrt
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.program import HeldBlock, Shape, Workspace, run_here
from kmrt.algorithms.sweep.program import Sweep, SweepState
from kmrt.rows import Rows

r = np.random.default_rng(0)
BLOBS = r.normal(size=(600, 3)) + 7 * np.eye(4, 3)[r.integers(4, size=600)]


def test_each_k_is_the_fit_that_it_would_be_alone_with_scikit_learn_s_scores():
    model = kmrt.choose_k(BLOBS, range(1, 7), random_state=3, tol=0)
    assert model.suggested_k_ == model.n_clusters == 4
    assert model.scores_[0]["silhouette"] is model.scores_[0]["calinski_harabasz"] is None
    for score in model.scores_[1:]:
        alone = kmrt.KMeans(score["k"], random_state=3, tol=0).fit(BLOBS)
        assert (score["inertia"], score["smallest"]) == (alone.inertia_, np.bincount(alone.labels_).min())
        assert score["calinski_harabasz"] == pytest.approx(calinski_harabasz_score(BLOBS, alone.labels_))
        assert score["silhouette"] == pytest.approx(silhouette_score(BLOBS, alone.labels_), abs=1e-5)
    assert np.array_equal(model.labels_, model.predict(BLOBS))
    assert not hasattr(model.fit(BLOBS), "scores_")


@pytest.mark.parametrize("rows", [r.random((600, 3)), r.random((600, 3)) * [2, 1, 0.1], np.ones((50, 3))])
@pytest.mark.filterwarnings("ignore:There is only 1 distinct row")
def test_noise_has_no_clear_k(rows):
    with pytest.warns(UserWarning, match="No clear k"):
        assert kmrt.choose_k(rows, range(2, 9)).suggested_k_ is None


def test_rows_of_no_weight_do_not_count():
    rows, weights = np.vstack([BLOBS, BLOBS[:200] + 40]), np.arange(800) < 600
    assert kmrt.choose_k(rows, range(2, 8), sample_weight=weights).suggested_k_ == 4


def test_a_sweep_resumes_from_any_pass():
    program, shape, snapshots = Sweep.of(Fit(k=1, picture=True), [3, 4, 5]), Shape(*BLOBS.shape, "float64"), []

    def finish(state, kept):
        def noting(steps):
            total = None
            try:
                while True:
                    work = steps.send(total)
                    kept.append(copy.deepcopy(state))
                    total = yield work
            except StopIteration as end:
                return end.value

        blocks = [HeldBlock(Rows(BLOBS[start : start + 256]), start) for start in (0, 256, 512)]
        model = run_here(noting(program.run(shape, state, lambda _: None)), blocks, Workspace(shape))
        return model.centroids.tobytes(), model.choice

    whole = finish(SweepState(), snapshots)
    assert all(finish(state, []) == whole for state in snapshots[::-2])
