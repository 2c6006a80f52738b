"""Made-up event streams, for what a small real cluster cannot show."""

import numpy as np

from kmrt import events

START = 1_800_000_000.0
MASTERS = ["tcp://node1:5555", "tcp://node2:5555"]


def iteration(number, time=None, **fields):
    defaults = {"inertia": 1e6 + 1e6 / number, "shift": 0.8**number, "changed": int(1e4 * 0.8**number), "job": "j"}
    goals = {"max_iter": 300, "shift_goal": 1e-4, "changed_goal": 10}
    return events.Iteration(number, time=START + number if time is None else time, **defaults | goals | fields)


def worker(index, **fields):
    usual = {"worker": f"node{index}-{4000 + index}", "host": f"node{index}", "pid": 4000 + index, "device": "cpu"}
    figures = {"state": "busy", "share": 0.5, "rows_per_s": 4e7, "memory_bytes": 3 << 27, "heartbeat_age_s": 0.1}
    return events.WorkerStatus(**usual | figures | fields)


def story(n_workers, n_iterations=30, k=12):
    """A fit in which worker 0 dies at iteration 10, if there are others, and the master at iteration 18."""
    random = np.random.default_rng(1)
    centres = random.uniform(-10, 10, (k, 2))
    points = centres[random.integers(k, size=2000)] + random.normal(size=(2000, 2))
    speeds = random.uniform(3e7, 5e7, n_workers) / np.where(np.arange(n_workers) == 2, 5, 1)
    alive, master = list(range(n_workers)), MASTERS[0]
    yield events.MasterChanged(master, time=START)
    for one in map(worker, alive):
        yield events.WorkerJoined(one.worker, one.host, one.pid, one.device, 2, time=START)
    yield events.JobStarted("pixels.npy, k=12", 5_000_000, 5, time=START, job="j")
    yield events.Picture(points.tolist(), time=START, job="j")
    yield events.Phase("iterating", time=START, job="j")
    for number in range(1, n_iterations + 1):
        stamp = {"time": START + number, "job": "j"}
        sizes = sorted(random.integers(100_000, 700_000, min(k, 64)).tolist(), reverse=True)
        yield iteration(number, sizes=sizes, centroids=centres.tolist())
        yield events.Snapshot(number - 1, number, 0.0, **stamp)
        if number == 10 and n_workers > 1:
            name = worker(alive.pop(0)).worker
            yield events.WorkerLost(name, "its connection closed", **stamp)
            yield events.Reassigned(name, 5_000_000 // n_workers, "lost", **stamp)
        if number == 18:
            yield events.MasterLost(master, **stamp)
            yield events.MasterChanged(master := MASTERS[1], **stamp)
            yield events.Resumed(number, **stamp)
        total = speeds[alive].sum()
        workers = [
            worker(index, share=float(speeds[index] / total), rows_per_s=float(speeds[index])) for index in alive
        ]
        yield events.Status(master, workers, [("next", "patches.npy, k=320")], number, 0, 20_000, **stamp)
