"""Arrays on which other k-means libraries have failed."""

import subprocess
import sys

import numpy as np
import pytest

from kmrt import KMeans
from tests import oracle


def column(*values, dtype=float):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_a_row_of_no_weight_never_holds_a_centre(init):
    for seed in range(10):
        model = KMeans(2, init=init, n_init=1, random_state=seed)
        model.fit(column(0, 1, 10, 11, 1e6), sample_weight=[1, 1, 1, 1, 0])
        assert sorted(model.cluster_centers_[:, 0]) == [0.5, 10.5]


def test_a_weight_is_as_repeated_rows():
    for model in KMeans(1).fit(column(0, 4), sample_weight=[3, 1]), KMeans(1).fit(column(0, 0, 0, 4)):
        assert (model.cluster_centers_.tolist(), model.inertia_) == ([[1]], 12)


def test_labels_are_not_stale_when_a_fit_is_cut_short():
    rows = np.random.default_rng(0).random((2000, 5))
    model = KMeans(20, max_iter=2).fit(rows)
    labels, squares = oracle.nearest(rows, model.cluster_centers_)
    assert model.labels_.tolist() == model.predict(rows).tolist() == labels.tolist()
    assert model.inertia_ == -model.score(rows) == pytest.approx(squares.sum(), rel=1e-12)


def test_three_far_rows_among_many_are_a_cluster():
    rows = np.random.default_rng(0).normal(size=(200000, 2))
    rows[-3:] += 1e4
    labels = KMeans(2).fit_predict(rows)
    assert np.flatnonzero(labels == labels[-1]).tolist() == [199997, 199998, 199999]


def test_cosine_ignores_length():
    np.testing.assert_allclose(KMeans(1, metric="cosine").fit([[100, 0], [0, 1]]).cluster_centers_, [[0.5**0.5] * 2])
    with pytest.raises(ValueError, match="row 1"):
        KMeans(1, metric="cosine").fit([[100, 0], [0, 0]])


def test_every_layout_gives_one_result_and_stays_unchanged():
    rows = np.random.default_rng(0).random((1000, 6), np.float32)
    read_only = rows.copy()
    read_only.flags.writeable = False
    results = set()
    for layout in rows.copy(), np.asfortranarray(rows), rows.astype(">f4"), np.repeat(rows, 2, 1)[:, ::2], read_only:
        model = KMeans(7, copy_x=False).fit(layout)
        arrays = model.cluster_centers_, model.labels_, model.predict(layout), model.transform(layout)
        results.add((model.inertia_, *(array.tobytes() for array in arrays)))
        np.testing.assert_array_equal(layout, rows)
    assert len(results) == 1


def test_integers_are_not_wrapped_and_any_type_is_labelled():
    rows = column(0, 1, 254, 255, dtype=np.uint8)
    model = KMeans(2).fit(rows)
    assert sorted(model.cluster_centers_[:, 0]) == [0.5, 254.5]
    for dtype in "float16", "float32", "float64", "int64", "uint8":
        np.testing.assert_array_equal(model.predict(rows.astype(dtype)), model.labels_)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.long
def test_memory_does_not_grow_with_rows_times_clusters():
    script = """
import numpy as np, kmrt
kmrt.KMeans(10_000, max_iter=3).fit(np.random.default_rng(0).random((200_000, 4)))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak_kib = int(subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout)
    assert peak_kib * 1024 < 1e9
