"""The real kernels, under the simulator, against the plain definition and the CPU's kernels."""

import numpy as np
import pytest

from kmrt.kernels.definition import as_points, lengths
from kmrt.rows import ROW_TYPES
from tests.kernels.hard_rows import KINDS, defined_labels, hard_rows

# A row too far out for the filter overflows float32, as it does on a GPU.
pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")


def gpu_labels(gpu, rows, centroids, norms=None):
    from kmrt.kernels.cuda.operations import GpuLabeller, GpuPoints

    points = GpuPoints(gpu, as_points(rows, norms=norms))
    return GpuLabeller(gpu, centroids, rows.dtype, norms is not None).label(points).labels


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__.strip("_"))
@pytest.mark.long
def test_labels_equal_the_definition_on_hard_rows(gpu, kind, dtype):
    rows = hard_rows(kind, np.random.default_rng(0), (31, 3), dtype)
    np.testing.assert_array_equal(gpu_labels(gpu, rows[:24], rows[18:]), defined_labels(rows[:24], rows[18:]))


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        pytest.param(1, 1, 1, id="one of each"),
        pytest.param(64, 2, 64, id="whole tiles"),
        pytest.param(65, 2, 65, id="a slice of two tiles"),
        pytest.param(20, 2, 130, id="two slices"),
        pytest.param(9, 17, 9, id="more columns than shared memory holds"),
    ],
)
def test_ties_and_partial_tiles(gpu, n, d, k):
    rng = np.random.default_rng(1)
    rows, centroids = (rng.integers(0, 12, (count, d)).astype(np.float32) / 10 for count in (n, k))
    rows[-1] = centroids[-1] = 2
    np.testing.assert_array_equal(gpu_labels(gpu, rows, centroids), defined_labels(rows, centroids))


def test_the_definition_settles_what_float32_gets_wrong(gpu):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(30, 4))
    centroids = np.repeat(rng.normal(size=(3, 4)), 2, axis=0) + 3e-8 * rng.normal(size=(6, 4))
    expected = defined_labels(rows, centroids)
    in_float32 = np.square(rows.astype(np.float32)[:, None] - centroids.astype(np.float32)).sum(axis=2).argmin(axis=1)
    assert np.count_nonzero(in_float32 != expected) > 5
    np.testing.assert_array_equal(gpu_labels(gpu, rows, centroids), expected)


def test_the_filter_spares_clear_rows_the_definition(gpu, monkeypatch):
    from kmrt.kernels.cuda import device

    monkeypatch.setattr(device, "squared_distance", None)
    rows = np.random.default_rng(3).normal(size=(40, 3)).astype(np.float32)
    np.testing.assert_array_equal(gpu_labels(gpu, rows, rows[:9]), defined_labels(rows, rows[:9]))


def test_cosine_labels(gpu):
    rows = np.random.default_rng(4).integers(1, 4, (30, 3)).astype(np.float32)
    norms = lengths(rows)
    unit = rows / norms[:, None]
    centroids = unit[:10].astype(np.float32)
    np.testing.assert_array_equal(gpu_labels(gpu, rows, centroids, norms), defined_labels(unit, centroids))


def test_a_model_beyond_float32(gpu):
    rng = np.random.default_rng(5)
    rows, centroids = rng.normal(size=(4, 2)).astype(np.float32), rng.normal(size=(5, 2)) * 1e90
    np.testing.assert_array_equal(gpu_labels(gpu, rows, centroids), defined_labels(rows, centroids))


@pytest.mark.parametrize(("row_type", "cosine"), [*((name, False) for name in ROW_TYPES), ("float32", True)])
def test_labels_distances_and_sums_are_the_cpus_bytes(gpu, row_type, cosine):
    from kmrt.kernels.cuda.selfcheck import differences, hard_case

    assert differences(gpu, *hard_case(12, 5, 7, row_type, cosine)) == []


@pytest.mark.parametrize("count", [0, 1, 64, 200])
def test_uploads_of_any_length_pass_through_the_pinned_buffers(gpu, count):
    array = np.arange(count * 3.0).reshape(count, 3)
    with gpu.channel() as channel:
        assert channel.upload(array).copy_to_host().tobytes() == array.tobytes()
