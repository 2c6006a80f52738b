"""What release 809ae9c wrote opens whole, and its unfinished jobs finish."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import kmrt
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.cli.app import run
from kmrt.cli.cluster import LocalCluster
from kmrt.data.results import writer
from kmrt.nodes.cluster import status
from tests import oracle
from tests.released import cases

RELEASE = Path(__file__).parent / "809ae9c"
UNFINISHED = json.loads((RELEASE / "unfinished.json").read_text())


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return cases.write_inputs()


def finish(name, *more):
    """Run an unfinished job's command again. Return the digest of its answer, and the iteration that it resumed at."""
    assert run([*UNFINISHED[name]["command"].split(), "--out", name, "--events", "events.jsonl", *more]) == 0
    told = map(json.loads, Path("events.jsonl").read_text().splitlines())
    resumed = [event["iteration"] for event in told if event["event"] == "resumed"]
    return cases.digest(np.load(f"{name}/centroids.npy"), np.load(f"{name}/labels.npy")), resumed[0]


@pytest.mark.parametrize("name", ["result", "saved", "estimator.pickle"])
def test_a_model_opens_whole_and_can_be_saved_again(rows, name):
    old = pickle.loads(Path(name).read_bytes()) if name.endswith("pickle") else kmrt.load(name)
    old.save("again")
    fresh = kmrt.KMeans(cases.K, init=rows[: cases.K]).fit(rows[:200])
    for model in old, kmrt.load("again"):
        assert list(getattr(model, "feature_names_in_", [])) == ["x", "y", "z"] * (name == "result")
        assert (model.n_clusters, model.inertia_, model.n_iter_) == (cases.K, fresh.inertia_, fresh.n_iter_)
        assert cases.digest(model.cluster_centers_, model.labels_) == cases.digest(
            fresh.cluster_centers_, fresh.labels_
        )
        assert repr(model.set_params(max_iter=9)).startswith("KMeans(")
    if name != "result":
        np.testing.assert_array_equal(old.predict(rows), fresh.predict(rows))


def test_a_result_folder_labels_new_rows_by_its_columns_and_ids():
    assert run(["predict", "result", "few.csv", "--out", "labelled"]) == 0
    assert Path("labelled/labels.csv").read_text() == Path("result/labels.csv").read_text()


@pytest.mark.parametrize(
    ("command", "job", "status"),  # with the hash that the release gave the job
    [
        ("fit few.csv -k 7 --init start.npy", "27f6cb695b317a07cf6dd6eb389994b5", 0),
        ("fit few.csv -k 7 --init start.npy --effort quick", "27f6cb695b317a07cf6dd6eb389994b5", 2),
        ("fit few.csv -k 7 --init first --exclude z", "8e319ce8f500dd57d2f798e4c83c7db8", 2),
        ("fit few.csv -k 7 --init first", "8e319ce8f500dd57d2f798e4c83c7db8", 0),
        ("fit few.csv -k 7", "c7b8a99684c2b83b506831d3754b20b1", 2),
        ("predict result few.csv", "1c11af25e053e651f9aef4aa03984c6e", 0),
    ],
)
def test_a_rerun_needs_overwrite_only_if_its_answer_may_differ(monkeypatch, capsys, command, job, status):
    monkeypatch.setattr(writer, "shown", os.path.basename)  # the hash covers the input's path and time
    os.utime("few.csv", (1, 1))
    shutil.copytree("result", "out")
    Path("out/model.json").write_text(json.dumps(json.loads(Path("out/model.json").read_text()) | {"job": job}))
    assert run([*command.split(), "--by-cluster", "--out", "out"]) == status
    assert ("give --overwrite" in capsys.readouterr().err) == (status == 2)


@pytest.mark.parametrize(("name", "iteration"), [("from_given", 1), ("from_default", 2)])
def test_a_fit_that_was_iterating_resumes_to_that_releases_bytes(name, iteration):
    assert finish(name) == (UNFINISHED[name]["answer"], iteration)
    assert not Path(name, "journal").exists()


def test_a_fit_resumes_in_blocks_of_another_size(monkeypatch):
    monkeypatch.setattr(Fit, "block_rows", lambda *_: 64_000)
    assert finish("from_default") == (UNFINISHED["from_default"]["answer"], 2)


def test_a_fit_that_was_in_its_start_resumes():
    answer, iteration = finish("in_start")
    assert iteration == 0
    assert answer == UNFINISHED["in_start"]["answer"] or Fit.version > 1  # a later version may find another start
    labels = oracle.nearest(np.load("large.npy"), np.load("in_start/centroids.npy"))[0]
    np.testing.assert_array_equal(np.load("in_start/labels.npy"), labels)


def test_a_standing_master_takes_up_its_queued_job(tmp_path):
    shutil.copytree("queued", "cluster/master-1")
    with LocalCluster(tmp_path / "cluster", masters=1, workers=0) as cluster:
        cluster.await_workers(0)
        assert [title for _, title in status(cluster.addresses, cluster.key_file).queued] == ["fit rows.csv, k=7"]
        cluster.add_worker()
        cluster.await_workers()
        answer, iteration = finish("queued", "--master", *cluster.addresses, "--key-file", str(cluster.key_file))
        assert (answer, iteration >= 1) == (UNFINISHED["queued"]["answer"], True)
        now = status(cluster.addresses, cluster.key_file)
    assert (now.job, now.queued) == (None, [])
