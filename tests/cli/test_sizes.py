import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from kmrt import KMeans, load
from kmrt.errors import InputError


def test_the_command_and_the_estimator_fit_and_predict_alike(kmrt, blobs):
    said = kmrt("fit blobs.npy -k 5 --min-size 590 --max-size 610 --out fitted").out
    assert "at least 590 and at most 610: met" in said
    model = KMeans(5, size_min=590, size_max=610).fit(blobs)
    assert np.load("fitted/labels.npy").tolist() == model.labels_.tolist()
    info = json.loads(Path("fitted/model.json").read_text())
    assert (info["format"], info["limits_met"], info["loads"]) == (2, True, info["sizes"])

    labels = model.predict(blobs)
    assert np.count_nonzero(labels != model.labels_) < 5 < np.count_nonzero(labels != model.search(blobs, 1)[1][:, 0])
    assert json.loads(kmrt("predict fitted blobs.npy --top 2 --json --out again").out)["limits_met"] is None
    assert np.load("again/labels.npy").tolist() == labels.tolist()
    for other in load("fitted"), pickle.loads(pickle.dumps(model)):
        assert (other.size_min, other.predict(blobs).tolist()) == (590, labels.tolist())
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert np.count_nonzero(model.predict(blobs) != 4 - labels) < 5


def test_a_sweep_keeps_to_the_limits(kmrt, blobs):
    info = json.loads(kmrt("fit blobs.npy -k 4-6 --min-size 500 --max-size 750 --json --out fitted").out)
    assert 500 <= min(info["sizes"]) <= max(info["sizes"]) <= 750
    assert "hold 2,250 rows" in kmrt("fit blobs.npy -k 3-6 --max-size 750 --out other", status=2).err


def test_the_summary_and_describe_give_each_weight_or_the_imbalance(kmrt):
    Path("stops.csv").write_text("x,kg\n0,3\n1,4\n2,5\n9,1.5\n")
    said = kmrt("fit stops.csv -k 2 --weights kg --max-size 7 --out vans").out
    assert "2 rows  weight 7  " in said
    assert "2 rows (50%), weight 6.5, spread" in kmrt("describe vans").out
    assert sorted(each["weight"] for each in json.loads(kmrt("describe vans --json").out)["clusters"]) == [6.5, 7]
    said = kmrt("fit stops.csv -k 2 --weights kg --balance --out even").out
    loads = np.bincount(np.load("even/labels.npy"), [3, 4, 5, 1.5])
    assert f"Imbalance   {2 * np.square(loads / loads.sum()).sum():.2f}" in said


def test_a_missed_limit_is_told():
    with pytest.warns(ConvergenceWarning, match="NOT met by 2 of the 2 clusters.*misses by 1"):
        model = KMeans(2, size_min=5, size_max=5).fit(np.arange(5.0)[:, None], sample_weight=2)
    model.save("missed")
    assert json.loads(Path("missed/model.json").read_text())["limits_met"] is False


def test_what_cannot_keep_to_limits_is_refused(blobs):
    model = KMeans(3, size_max=1000).fit(blobs)
    with pytest.raises(InputError, match="partial_fit cannot keep to size limits"):
        model.partial_fit(blobs)
    for call in model.predict, model.fit, KMeans(3, balance=True).fit:
        with pytest.raises(InputError, match="for dense rows"):
            call(sparse.csr_array(blobs))
