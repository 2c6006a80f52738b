"""Whole jobs on the simulated GPU give the CPU's bytes, whatever happens to the GPU."""

import json
import logging

import msgspec
import numpy as np
import pytest

from kmrt.algorithms import program
from kmrt.algorithms.init import starts as seeding
from kmrt.algorithms.kmeans.programs import Fit, Predict
from kmrt.algorithms.moving.program import Moving
from kmrt.cli.app import run
from kmrt.data.arrays import ArraySource
from kmrt.events import Notice, WorkerJoined
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job

ROWS = np.random.default_rng(0).integers(1, 6, (70, 2)).astype(np.float32) / 10
FIT = Fit(k=3, init="first", max_iter=2, distances=True)


def outcome(job, device, rows=ROWS, weights=None, events=None, **placement):
    """The bytes of the result and of every emitted column."""
    emitted = {}
    result = run_job(
        job,
        ArraySource(rows, weights),
        Placement(device=device, **{"threads": 1} | placement),
        on_rows=lambda start, columns: emitted.update({(start, name): part for name, part in columns.items()}),
        on_event=None if events is None else events.append,
    )
    return msgspec.msgpack.encode((result, sorted(emitted.items())), enc_hook=lambda array: array.tobytes())


def notices(events):
    return [event.text for event in events if isinstance(event, Notice) and "takes its place" in event.text]


@pytest.fixture
def two_blocks(monkeypatch):
    monkeypatch.setattr(program, "BLOCK_OPERATIONS", 1)


@pytest.fixture
def agree(launches, caplog):
    """Checks that a job gives the CPU's bytes on the GPU, and that the CPU did not stand in."""
    caplog.set_level(logging.INFO, "kmrt.device")

    def check(job, **settings):
        assert outcome(job, "cuda", **settings) == outcome(job, "cpu", **settings)
        assert "takes its place" not in caplog.text
        assert "score" in launches

    return check


def test_kmrt_fit_writes_the_same_files(launches, tmp_path, capsys):
    np.savetxt(tmp_path / "rows.csv", ROWS[:30], "%.1f", ",")
    for device in "cpu", "cuda":
        assert run(["fit", f"{tmp_path}/rows.csv", "-k", "3", "--device", device, "--out", f"{tmp_path}/{device}"]) == 0
    n_iter = json.loads((tmp_path / "cuda/model.json").read_text())["n_iter"]
    assert launches.count("score") > n_iter and "takes its place" not in capsys.readouterr().err
    for name in "centroids.npy", "labels.npy", "labels.csv":
        assert (tmp_path / "cuda" / name).read_bytes() == (tmp_path / "cpu" / name).read_bytes()


def test_a_gpu_worker_and_a_cpu_worker_share_a_job(simulator, two_blocks):
    events = []
    assert outcome(FIT, "cuda", workers=2, pace_s=0.2, events=events) == outcome(FIT, "cpu")
    assert sorted(event.device for event in events if isinstance(event, WorkerJoined)) == ["cpu", "cuda:0"]
    assert any(isinstance(event, Notice) and "kernels for GPU 0" in event.text for event in events)
    assert not notices(events)


def test_weights_cosine_and_refilling_an_empty_cluster(agree):
    start = np.array([[1, 1], [1, 3], [-1, -1]], np.float32)
    job = Fit(k=3, start=start, metric="cosine", max_iter=2)
    agree(job, rows=ROWS[:20], weights=np.arange(20) % 3 / 7)


def test_seeding_by_passes(agree, launches, monkeypatch):
    monkeypatch.setattr(seeding, "_SMALL_JOB", 0)
    monkeypatch.setattr("kmrt.algorithms.init.parallel.ROUNDS", 1)
    agree(Fit(k=2, init="k-means++", max_iter=1), rows=ROWS[:30])
    assert launches.count("score") >= 4  # two rounds, the iteration and the labelling


def test_predict_with_a_block_that_has_no_valid_row(agree, two_blocks):
    rows = np.where(np.arange(70)[:, None] < 64, np.float32(np.nan), ROWS)
    agree(Predict(centroids=ROWS[:4], skip_invalid=True, distances=True), rows=rows)


def test_moving_points(agree):
    agree(Moving(k=2, end=0, step=1, limit=1, quality=0), rows=np.random.default_rng(1).normal(size=(10, 4)))


@pytest.mark.parametrize(("has_room", "passes_that_upload"), [(True, 1), (False, 2)])
def test_rows_stay_or_stream(agree, two_blocks, monkeypatch, has_room, passes_that_upload):
    from kmrt.kernels.cuda.gpu import Gpu

    arrivals = []
    monkeypatch.setattr(Gpu, "has_room", lambda gpu: arrivals.append(1) or has_room)
    agree(Fit(k=3, init="first", max_iter=1), threads=2)
    assert len(arrivals) == 2 * passes_that_upload


def test_a_device_error_loses_a_task_and_not_the_job(unopened, monkeypatch):
    from kmrt.kernels.cuda import device
    from kmrt.kernels.cuda.gpu import Channel

    launch, takes = Channel.launch, []

    def launch_until_the_second_iteration(channel, kernel, *arguments):
        if len(takes) == 2:  # those of the self-check and of the first iteration
            raise MemoryError("out of memory")
        takes.extend([kernel] * (kernel is device.take))
        launch(channel, kernel, *arguments)

    monkeypatch.setattr(Channel, "launch", launch_until_the_second_iteration)
    events = []
    assert outcome(FIT, "cuda", ROWS[:20], events=events) == outcome(FIT, "cpu", ROWS[:20])
    assert notices(events) == ["GPU 0 cannot be used, so the CPU takes its place: MemoryError: out of memory"]


@pytest.mark.parametrize(
    ("name", "spoil", "wrong"),
    [
        ("_ruled_out", lambda right: lambda *_: True, "labels"),
        ("squared_distance", lambda right: lambda *given: np.nextafter(right(*given), 0), "distances"),
        ("split_limb", lambda right: lambda rest, grid: (right(rest, grid)[0], 0.0), "sums"),
    ],
    ids=["a filter with no margin", "a last bit", "a lost limb"],
)
def test_the_self_check_keeps_a_wrong_gpu_from_the_job(unopened, monkeypatch, name, spoil, wrong):
    from kmrt.kernels.cuda import device

    monkeypatch.setattr(device, name, spoil(getattr(device, name)))
    monkeypatch.setattr("kmrt.algorithms.backends.devices.JOB_OPERATIONS", 0)
    monkeypatch.setattr("kmrt.algorithms.backends.devices.BLOCK_OPERATIONS", 0)
    events = []
    assert outcome(FIT, "auto", events=events) == outcome(FIT, "cpu")
    assert len(notices(events)) == 1 and f"in the self-check its {wrong} were not the CPU's" in notices(events)[0]
