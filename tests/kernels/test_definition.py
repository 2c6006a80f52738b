import numpy as np

from kmrt.kernels.definition import as_points, lengths, squared_distances


def test_distances_add_column_by_column():
    rng = np.random.default_rng(3)
    for n, d in (1, 1), (7, 3), (50, 8), (50, 100):
        rows, centroids, labels = (
            rng.normal(size=(n, d)),
            rng.normal(size=(4, d)),
            rng.integers(4, size=n, dtype=np.int32),
        )
        expected = np.cumsum(np.square(rows - centroids[labels]), axis=1)[:, -1]
        assert squared_distances(as_points(rows), centroids, labels).tobytes() == expected.tobytes()


def test_every_float16_is_read_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].reshape(-1, 1)
    np.testing.assert_array_equal(lengths(halves), np.abs(halves[:, 0].astype(np.float64)))
