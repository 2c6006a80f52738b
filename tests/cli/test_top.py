import tracemalloc

import numpy as np

from kmrt import BisectingKMeans, KMeans
from kmrt.nodes.master import backpressure

ROWS = np.random.default_rng(0).random((3000, 3))


def test_top_writes_what_search_returns_and_a_tree_still_decides_the_label(kmrt):
    rows = ROWS.copy()
    rows[5, 1] = np.nan
    np.save("rows.npy", rows)
    for kind in KMeans, BisectingKMeans:
        model = kind(20, skip_invalid=True).fit(rows)
        model.save("model", overwrite=True)
        for top in "--top 3", "":
            kmrt(f"predict model rows.npy --skip-invalid --overwrite --out out {top}")
            np.testing.assert_array_equal(np.load("out/labels.npy"), model.labels_)
            if top:
                np.testing.assert_equal(
                    (np.load("out/top_distances.npy"), np.load("out/top_labels.npy")), model.search(rows, 3)
                )
    assert "model's 20 clusters, not 21" in kmrt("predict model rows.npy --top 21 --out other", status=2).err


def test_the_nearest_are_written_as_they_are_found(kmrt, monkeypatch):
    monkeypatch.setattr(backpressure, "HELD_BYTES", 1 << 20)  # else all the results may wait for a slow writer
    KMeans(100).fit(ROWS).save("model")
    np.save("few.npy", ROWS)
    kmrt("predict model few.npy --top 100 --no-tables --out few")  # it loads the kernels
    np.save("rows.npy", np.tile(ROWS, (12, 1)))  # 43 MB of results
    tracemalloc.start()
    try:
        kmrt("predict model rows.npy --top 100 --threads 1 --no-tables --out out")
        assert tracemalloc.get_traced_memory()[1] < 25e6
    finally:
        tracemalloc.stop()
