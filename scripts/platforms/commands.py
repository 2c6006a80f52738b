"""Commands, files and workers, with kills on the way. Each answer is a digest of a result's files."""

import contextlib
import json
import pickle
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from pyarrow import csv, parquet

import kmrt
from kmrt import events
from scripts.platforms.emulators import ROOT
from scripts.running import KMRT, EventLog, digests, run_kmrt
from tests.released import cases

PATIENCE_S = 1800  # the first run compiles, which is slow under emulation
FOLDER = "données 表"  # no single code page of Windows can spell it
LONG_FIT = ["fit", "uniform.npy", "-k", "7", "--init", "first", "--tol", "0", "--max-iter", "100"]
RAW_FIT = ["fit", "penguins.csv", "-k", "2-6", "--scale", "standard", "--impute", "median"]
RAW_FIT += ["--categorical", "island,sex", "--exclude", "year", "--keep", "all"]


def _result(out: Path) -> str:
    """Return one digest of a result's files. The hash of the job is left out, since it covers the input's path."""
    files, model = digests(out), json.loads((out / "model.json").read_bytes())
    del files["model.json"], model["job"]
    return cases.digest(json.dumps([files, model], sort_keys=True).encode())


def _run(*arguments: str | Path, out: str) -> str:
    run_kmrt(arguments, Path(out))
    return _result(Path(out))


def _write_inputs() -> None:
    cases.write_inputs()
    header, *lines = Path("rows.csv").read_text().splitlines(keepends=True)
    parquet.write_table(csv.read_csv("rows.csv"), "rows.parquet")
    shutil.copy(ROOT / "docs/examples/penguins.csv", ".")
    Path(FOLDER).mkdir()
    for part in range(12):
        Path(FOLDER, f"part {part}.csv").write_text(header + "".join(lines[part::12]))
    np.save("uniform.npy", np.random.RandomState(0).randint(0, 1000, (400_000, 3)) / 8)  # slow to converge
    points = "".join(f"{' '.join(map(str, row))}\n" for row in cases.table(300, 4).tolist())
    Path("points.txt").write_text(f"300 4 0.75 0.25 5 0\n{points}")


def _kill_the_command(child: subprocess.Popen, log: EventLog) -> None:
    log.wait_for(events.Snapshot, test=lambda snapshot: snapshot.iteration >= 2, timeout_s=PATIENCE_S)
    family = psutil.Process(child.pid).children(recursive=True)
    child.kill()
    child.wait()
    _, survivors = psutil.wait_procs(family, 60)
    assert not survivors, f"{survivors} outlived the command"


def _kill_a_worker(_: subprocess.Popen, log: EventLog) -> None:
    log.wait_for(events.Iteration, timeout_s=PATIENCE_S)
    psutil.Process(log.all(events.WorkerJoined)[0].pid).kill()


def _with_kills() -> Iterator[tuple[str, str]]:
    expected = _run(*LONG_FIT, out="undisturbed")
    yield "fit a .npy file", expected
    on_workers = [*LONG_FIT, "--workers", "2", "--checkpoint", "pessimistic"]
    assert run_kmrt(on_workers, Path("one-killed"), _kill_a_worker).log.all(events.WorkerLost)
    yield "fit on two workers, one killed", _result(Path("one-killed"))
    run_kmrt(on_workers, Path("resumed"), _kill_the_command)
    assert run_kmrt(LONG_FIT, Path("resumed")).log.all(events.Resumed)
    yield "fit, killed and resumed", _result(Path("resumed"))
    assert _result(Path("one-killed")) == _result(Path("resumed")) == expected
    assert not Path("resumed", "journal").exists()


def _estimator() -> str:
    rows = np.load("large.npy")
    model = kmrt.KMeans(7, init=rows[:7], workers=2, checkpoint_dir="checkpoints", random_state=0).fit(rows)
    model.save("saved")
    labels = kmrt.load("saved").predict(rows), pickle.loads(pickle.dumps(model)).predict(rows)
    return cases.digest(model.cluster_centers_, model.labels_, *labels)


def answers() -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _write_inputs()
        start = ["-k", "7", "--init", "start.npy"]
        yield "fit a pattern of CSV files", _run("fit", Path(FOLDER, "*.csv"), *start, "--by-cluster", out="model")
        yield "fit a folder, over that result", _run("fit", FOLDER, *start, "--overwrite", out="model")
        yield "predict, by whole paths", _run("predict", Path("model").resolve(), Path("few.csv").resolve(), out="new")
        piped = [*KMRT, "predict", "model", "-", "--out", "piped"]
        subprocess.run(piped, input=Path("few.csv").read_bytes(), stdout=subprocess.DEVNULL, check=True)
        yield "predict, from a pipe", _result(Path("piped"))
        yield "fit a raw table, and choose k", _run(*RAW_FIT, out="segments")
        yield "fit a Parquet file", _run("fit", "rows.parquet", *start, "--id-column", "id", out="columnar")
        run_kmrt(["moving", "points.txt"], Path("answer.txt"))
        yield "moving points", cases.digest(Path("answer.txt").read_bytes())
        yield from _with_kills()
        yield "estimator on two workers, saved and loaded", _estimator()
