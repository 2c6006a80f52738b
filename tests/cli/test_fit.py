import csv
import json
import threading
from pathlib import Path

import numpy as np
import pytest

import kmrt as library
from kmrt.data.formats.text import chunks
from kmrt.data.formats.text.parse import Parser
from kmrt.nodes.deploy import resources
from tests import oracle
from tests.cli.traces import answer, contents, events, model


def test_a_fit_from_a_given_start_is_plain_lloyd(kmrt, blobs):
    np.save("start.npy", blobs[:6])
    ended = kmrt("fit blobs.csv -k 6 --init start.npy --tol 0 --out result")
    centroids, labels = oracle.lloyd(blobs, blobs[:6], 300)
    np.testing.assert_array_equal(np.load("result/labels.npy"), labels.astype(np.int32), strict=True)
    np.testing.assert_allclose(np.load("result/centroids.npy"), centroids, rtol=1e-12)
    info = model("result")
    assert (info["k"], info["n_rows"], info["converged"], info["columns"]) == (6, 3000, True, ["a", "b", "c"])
    assert info["sizes"] == np.bincount(labels).tolist()
    assert info["inertia"] == pytest.approx(oracle.nearest(blobs, centroids)[1].sum(), rel=1e-12)
    assert ended.out.startswith("Clustered 3,000 rows of 3 columns into 6 clusters")
    assert f"{info['n_iter']} (converged)" in ended.out


def test_json_is_the_whole_of_stdout_and_quiet_leaves_stderr_empty(kmrt, blobs):
    ended = kmrt("fit blobs.csv -k 20 --init random --max-iter 2 --out result --json --quiet")
    printed = json.loads(ended.out)
    assert all(printed[name] == model("result")[name] for name in ("k", "n_iter", "inertia", "sizes", "columns"))
    assert "--max-iter" in printed["warnings"][0]
    assert ended.err == ""


def test_events_are_appended_and_tell_every_phase(kmrt, blobs):
    kmrt("fit blobs.npy -k 8 --out result --events logs/events.jsonl")
    first = events(path="logs/events.jsonl")
    phases = [event["name"] for event in first if event["event"] == "phase"]
    assert phases == ["reading", "starting", "profiling", "seeding", "iterating", "labelling", "writing"]
    iterations = [event["iteration"] for event in first if event["event"] == "iteration"]
    assert iterations == list(range(1, model("result")["n_iter"] + 1))
    assert all(event["time"] > 1e9 for event in first)
    assert (first[-1]["event"], first[-1]["outcome"]) == ("finished", "done")

    kmrt("fit absent.npy -k 8 --out result --events logs/events.jsonl", status=2)
    both = events(path="logs/events.jsonl")
    assert both[: len(first)] == first
    assert both[-1]["outcome"] == "failed"


def test_events_begin_on_a_new_line_after_a_torn_one(kmrt, blobs):
    Path("events.jsonl").write_text('{"eve')
    kmrt("fit blobs.npy -k 2 --out result --events events.jsonl")
    assert json.loads(Path("events.jsonl").read_text().split("\n")[1])["name"] == "reading"


@pytest.mark.parametrize("how", ["--no-combiner", "--checkpoint off", "--checkpoint pessimistic", "--device cpu"])
def test_how_a_job_runs_changes_no_byte(kmrt, blobs, how):
    kmrt("fit blobs.csv -k 12 --out plain")
    kmrt(f"fit blobs.npy -k 12 --out other {how}")
    assert answer("other") == answer("plain")


def test_the_number_of_threads_changes_no_byte(kmrt, blocks):
    for threads in 1, 2:
        kmrt(f"fit blocks.npy -k 12 --max-iter 10 --no-tables --out {threads} --threads {threads}")
    assert answer("1") == answer("2")


@pytest.mark.parametrize(("how", "quota"), [("--threads 1", 8), ("", 1)])
def test_parsing_keeps_to_the_threads_asked_for_and_to_the_containers_quota(kmrt, blobs, monkeypatch, how, quota):
    parsers, parse = set(), Parser.parse
    monkeypatch.setattr(resources, "cgroup_limits", lambda: (quota, 1 << 30))
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 512)
    monkeypatch.setattr(Parser, "parse", lambda *given: parsers.add(threading.current_thread()) or parse(*given))
    kmrt(f"fit blobs.csv -k 2 --out result {how}")
    assert len(parsers) == 1


def test_a_memory_limit_changes_no_byte(kmrt):
    np.save("rows.npy", np.random.default_rng(0).random((150_000, 64), np.float32))
    kmrt("fit rows.npy -k 8 --max-iter 3 --out plain")
    kmrt("fit rows.npy -k 8 --max-iter 3 --out streamed --memory 380M")
    assert answer("streamed") == answer("plain")


def test_the_command_and_the_estimator_agree(kmrt, blobs):
    kmrt("fit blobs.csv -k 11 --seed 5 --n-init 3 --init k-means++ --out result")
    fitted = library.KMeans(11, random_state=5, n_init=3, init="k-means++").fit(blobs)
    loaded = library.load("result")
    assert loaded.get_params() == fitted.get_params()
    assert loaded.cluster_centers_.tobytes() == fitted.cluster_centers_.tobytes()
    assert (loaded.inertia_, loaded.n_iter_) == (fitted.inertia_, fitted.n_iter_)
    assert list(loaded.feature_names_in_) == ["a", "b", "c"]

    fitted.save("saved")
    kmrt("predict saved blobs.npy --out labelled")
    assert answer("labelled") == answer("result")


def test_predict_matches_columns_by_name(kmrt, blobs):
    kmrt("fit blobs.csv -k 8 --out result")
    new = blobs[:100] + 0.5
    np.savetxt("new.csv", np.c_[new[:, ::-1], np.ones(100)], "%.4f", ",", header="c,b,a,extra", comments="")
    ended = kmrt("predict result new.csv --out labelled")
    labels, squares = oracle.nearest(new, np.load("result/centroids.npy"))
    table = np.loadtxt("labelled/labels.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table, np.c_[np.arange(100), labels, np.sqrt(squares)], rtol=1e-9)
    assert ended.out.startswith("Labelled 100 rows of 3 columns with 8 clusters")

    np.savetxt("short.csv", new[:, :2], "%.4f", ",", header="a,b", comments="")
    assert "'c'" in kmrt("predict result short.csv --out other", status=2).err
    assert "own folder" in kmrt("predict result new.csv --out ./result --overwrite", status=2).err


def test_by_cluster_writes_every_row_once(kmrt, blobs):
    kmrt("fit blobs.csv -k 3 --by-cluster --out result")
    labels = np.load("result/labels.npy")
    for cluster in range(3):
        with Path(f"result/clusters/cluster_{cluster}.csv").open() as file:
            assert [float(row["b"]) for row in csv.DictReader(file)] == blobs[labels == cluster, 1].tolist()


def test_another_jobs_result_is_replaced_only_when_asked(kmrt, blobs):
    kmrt("fit blobs.npy -k 4 --out result")
    kmrt("fit blobs.npy -k 4 --out result")
    before = contents("result")
    assert "--overwrite" in kmrt("fit blobs.npy -k 5 --out result", status=2).err
    assert contents("result") == before
    kmrt("fit blobs.npy -k 5 --out result --overwrite")
    assert model("result")["k"] == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv -k 2", "absent.csv"),
        ("cut.npy -k 2", "cut.npy"),
        ("nan.npy -k 2", "--skip-invalid"),
        ("inf.npy -k 2", "inf.npy"),
        ("empty.csv -k 2", "empty.csv"),
        ("header.csv -k 2", "header.csv"),
        ("blobs.npy -k 0", "-k"),
        ("blobs.npy -k two", "-k"),
        ("blobs.npy -k 3001", "3,000 rows"),
        ("blobs.npy -k 2 --init blobs.npy", "shape"),
        ("blobs.npy -k 2 --init kmeans++", "k-means++"),
        ("blobs.npy -k 2 --tol nan", "tol"),
        ("blobs.npy -k 2 --memory 12", "512M"),
        ("blobs.npy -k 2 --metric manhattan", "cosine"),
        ("blobs.npy -k 2 --master node1", "tcp://"),
        ("blobs.npy -k 2 --watch", "terminal"),
        ("blobs.npy -k 2 --events result", "--events"),
        ("blobs.npy -k 2 --events result/labels.parquet", "other than events"),
        (f"blobs.npy -k 2 --seed {2**64}", "--seed"),
        ("blobs.csv -k 2 --columns a,z", "'z'"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_earlier_result_whole(kmrt, blobs, arguments, cause):
    Path("cut.npy").write_bytes(Path("blobs.npy").read_bytes()[:-100])
    np.save("nan.npy", np.r_[blobs, [[0, np.nan, 0]]])
    np.save("inf.npy", np.r_[blobs, [[0, np.inf, 0]]])
    Path("empty.csv").touch()
    Path("header.csv").write_text("a,b,c\n")
    kmrt("fit blobs.npy -k 2 --out result")
    before = contents("result")
    ended = kmrt(f"fit {arguments} --out result --overwrite --quiet", status=2)
    assert ended.err.startswith("kmrt: error: ")
    assert cause in ended.err
    assert ended.err.count("\n") <= 2
    assert ended.out == ""
    assert contents("result") == before


def test_names_stay_text(kmrt):
    name = "[red]\x1b[2J:smile:"
    Path(f"{name}.csv").write_text("x,y,[/b]\x1b[31m\n1,2,a\n3,4,b\n5,6,a\n")
    ended = kmrt("fit -k 2 --out", name, f"{name}.csv")
    failed = kmrt("fit -k 2 --out other", f"{name}.npy", status=2)
    assert "\x1b" not in ended.out + ended.err + failed.err
    assert r"[red]\x1b[2J:smile:" in ended.out
    assert r"[/b]\x1b[31m" in ended.err


def test_no_tables_leaves_the_same_arrays_alone(kmrt, blobs):
    kmrt("fit blobs.csv -k 5 --out whole")
    kmrt("fit blobs.csv -k 5 --out bare --no-tables")
    kmrt("predict bare blobs.csv --out again --no-tables")
    assert answer("bare") == answer("again") == answer("whole")
    assert sorted(path.name for path in Path("again").iterdir()) == ["centroids.npy", "labels.npy", "model.json"]
    assert "--no-tables" in kmrt("fit blobs.csv -k 5 --out both --no-tables --by-cluster", status=2).err


@pytest.mark.parametrize("job", ["fit blobs.csv -k 5", "predict model blobs.csv"])
def test_the_same_job_may_add_its_tables_but_drops_them_only_when_asked(kmrt, blobs, job):
    kmrt("fit blobs.npy -k 5 --out model --no-tables")
    kmrt(f"{job} --out result --no-tables")
    kmrt(f"{job} --out result")
    assert "--overwrite" in kmrt(f"{job} --out result --no-tables", status=2).err
    assert Path("result/labels.csv").exists()


def test_not_even_overwrite_removes_an_input_or_the_model_in_use(kmrt, blobs):
    kmrt("fit blobs.csv -k 5 --out result --by-cluster")
    before = answer("result")
    assert "cluster_0.csv" in kmrt("fit result/clusters/cluster_0.csv -k 2 --out result --overwrite", status=2).err
    assert "own folder" in kmrt("predict result/model.json blobs.csv --out result --overwrite", status=2).err
    assert answer("result") == before and Path("result/clusters/cluster_0.csv").exists()
