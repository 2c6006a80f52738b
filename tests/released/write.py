"""Write the files beside this script. Release 809ae9c wrote those in the folder of that name, by:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/write.py tests/released/809ae9c

Those files are never written again. A later release that changes a format adds a folder of its own.
"""

import contextlib
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cases
import numpy as np

import kmrt

FITS = {  # the command, and the step of the snapshot at which it is interrupted
    "in_start": (f"fit large.npy -k {cases.K}", 3),
    "from_default": (f"fit large.npy -k {cases.K} --max-iter 6", 6),
    "from_given": (f"fit rows.csv -k {cases.K} --init start.npy", 3),
    "queued": (f"fit rows.csv -k {cases.K} --init start.npy", 3),
}
SLOWLY = "--checkpoint pessimistic --pace 1 --events events.jsonl"

# A job records its host's name and its input's folder. This command keeps both out of the files.
COMMAND = """
import msgspec, os, socket
from kmrt.cli import main
from kmrt.data.table import Table
socket.gethostname = lambda: "example"
recipe = Table.recipe
Table.recipe = lambda table: msgspec.structs.replace(
    recipe(table), files=[(os.path.basename(path), size) for path, size in recipe(table).files]
)
main()
"""


def start(command):
    return subprocess.Popen([sys.executable, "-c", COMMAND, *command.split(), "--quiet"], stdout=subprocess.DEVNULL)


def interrupt(command, step, how):
    log = Path("events.jsonl")
    log.write_text("")
    process = start(f"{command} {SLOWLY}")
    while f'"step":{step},' not in log.read_text():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(how)
    process.wait()


def write_standing_master(command, step):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    master = start(f"master --bind {address} --state queued")
    while not Path("key").exists():
        time.sleep(0.02)
    worker = start(f"worker --master {address}")
    interrupt(f"{command} --master {address} --out unused", step, signal.SIGKILL)
    for process in master, worker:
        process.terminate()
        process.wait()


def write(folder):
    rows = cases.write_inputs()
    assert start(f"fit few.csv -k {cases.K} --init start.npy --by-cluster --out {folder / 'result'}").wait() == 0
    model = kmrt.KMeans(cases.K, init=rows[: cases.K]).fit(rows[:200])
    model.save(folder / "saved")
    (folder / "estimator.pickle").write_bytes(pickle.dumps(model))

    answers = {}
    for name, (command, step) in FITS.items():
        if name == "queued":
            write_standing_master(command, step)
        else:
            interrupt(f"{command} --out {name}", step, signal.SIGTERM)
        (folder / name / "journal").mkdir(parents=True)
        shutil.copy(Path(name, "journal/data.mdb"), folder / name / "journal")
        assert start(f"{command} --out whole --overwrite").wait() == 0
        answer = cases.digest(np.load("whole/centroids.npy"), np.load("whole/labels.npy"))
        answers[name] = {"command": command, "answer": answer}
    (folder / "unfinished.json").write_text(json.dumps(answers, indent=2) + "\n")
    for group in cases.GIVEN, cases.NAMED, cases.DEFAULT, cases.MOVING:
        print({name: run() for name, run in group.items()})


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    os.environ["KMRT_KEY_FILE"] = "key"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write(target)
