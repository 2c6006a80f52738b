"""What is said of a fit with the quick effort, which may have no iteration over all rows."""

import json
from pathlib import Path

import numpy as np

from kmrt import KMeans, load
from kmrt.tui.history import load_history


def test_a_fit_with_no_iterations_is_told_drawn_loaded_and_saved(kmrt, blobs):
    said = kmrt("fit blobs.npy -k 8 --effort quick --out result").out
    assert "none, as --effort quick" in said
    assert "limit" not in said and "converged" not in said
    job = load_history(Path("result")).job
    assert (job.curve, len(job.picture.points)) == ((), 2000)
    kmrt("plot result --out plot.svg")
    drawn = Path("plot.svg").read_text()
    assert "found with quick effort" in drawn and "A sample of 2,000 rows" in drawn and "was saved" not in drawn

    model = load("result")
    assert (model.n_iter_, model.effort) == (0, "quick")
    model.save("again")
    np.testing.assert_array_equal(load("again").predict(blobs), KMeans(8, effort="quick").fit(blobs).labels_)


def test_iterations_on_a_sample_say_so_and_may_reach_the_limit(kmrt, blobs):
    command = "fit blobs.npy -k 4 --effort quick --init random --overwrite --out result"
    assert "(converged, with --effort quick)" in kmrt(command).out
    assert "had not converged" in json.loads(kmrt(f"{command} --max-iter 1 --json").out)["warnings"][0]
