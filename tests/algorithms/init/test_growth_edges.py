import numpy as np
import pytest

from kmrt import KMeans
from kmrt.actors.wire import from_frames, to_frames
from kmrt.algorithms.init import auto
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.kmeans.runs import FitState
from tests import oracle
from tests.algorithms.init.test_growth import growing, mixture  # noqa: F401
from tests.algorithms.kmeans.test_fit import as_bytes
from tests.algorithms.running import run


def outcome_bytes(outcome):
    return as_bytes((outcome.result, outcome.emitted))


@pytest.mark.usefixtures("growing")
@pytest.mark.parametrize("options", [{"max_iter": 5, "tol": 0}, {"effort": "quick", "n_init": 2, "seed": 2**64 - 1}])
def test_every_stored_snapshot_resumes_to_the_same_bytes(options):
    rows, program = mixture(2500, 20, 30, spread=1)[0], Fit(k=7, **options)
    expected = run(program, rows)
    for state in {as_bytes(state): state for state in expected.states}.values():
        stored = from_frames(to_frames(state), FitState)
        assert outcome_bytes(run(program, rows, None, 1300, stored)) == outcome_bytes(expected)


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_a_grown_fit_has_one_answer_on_workers_and_with_a_journal(effort, tmp_path):
    rows = mixture(16_000, 20, 200, spread=0.5)[0]
    assert auto.grows(*rows.shape, 61)
    expected = run(Fit(k=61, effort=effort), rows)
    placement = {"workers": 2} if effort == "normal" else {"threads": 2}
    model = KMeans(61, effort=effort, checkpoint_dir=tmp_path, **placement).fit(rows)
    assert model.cluster_centers_.tobytes() == expected.result.centroids.tobytes()
    assert model.labels_.tobytes() == expected.labels.tobytes()
    assert model.inertia_ == expected.result.labelling.inertia


@pytest.mark.usefixtures("growing")
@pytest.mark.parametrize("effort", ["quick", "normal"])
@pytest.mark.parametrize("k", [299, 300])
def test_k_near_the_number_of_rows_leaves_no_cluster_empty(effort, k):
    result = run(Fit(k=k, effort=effort), mixture(300, 20, 10)[0]).result
    assert result.labelling.sizes.min() == 1 and result.n_distinct is None


@pytest.mark.usefixtures("growing")
@pytest.mark.parametrize(("scale", "weight"), [(1e98, 1e50), (1e-100, 1e-50)])
def test_values_and_weights_at_the_limits_find_the_true_clusters(scale, weight):
    rows, truth = mixture(3000, 20, 8)
    labels = run(Fit(k=8), rows.astype(np.float64) * scale, np.full(3000, weight)).labels
    assert len(set(zip(truth, labels, strict=True))) == len(set(labels)) == 8


@pytest.mark.usefixtures("growing")
def test_a_grown_fit_is_the_same_without_the_combiner():
    rows = mixture(3000, 20, 30, spread=1)[0]
    combined, uncombined = (run(Fit(k=8, tol=0, combiner=on), rows, block_rows=1000) for on in (True, False))
    assert combined.result.n_iter > 3
    assert outcome_bytes(uncombined) == outcome_bytes(combined)
    np.testing.assert_array_equal(combined.labels, oracle.nearest(rows, combined.result.centroids)[0])
