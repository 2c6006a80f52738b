"""What a command leaves behind."""

import json
import time
from pathlib import Path


def events(name=None, path="events.jsonl"):
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [event for event in map(json.loads, lines) if name in (None, event["event"])]


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def model(folder):
    return json.loads(Path(folder, "model.json").read_text())


def answer(folder):
    """The bytes that must never depend on how a job ran."""
    return Path(folder, "centroids.npy").read_bytes(), Path(folder, "labels.npy").read_bytes(), model(folder)["inertia"]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
