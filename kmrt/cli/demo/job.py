"""The demo fits one table here and on a cluster whose processes are killed, and compares the results."""

import contextlib
import hashlib
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.text import Text

from kmrt import events
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.cli.cluster import LocalCluster, Node
from kmrt.data.arrays import ArraySource
from kmrt.errors import KmrtError
from kmrt.nodes.deploy.placement import Placement
from kmrt.rows import Array
from kmrt.runner import LabelCollector, run_program
from kmrt.tui import palette, story, watch, words
from kmrt.tui.app import Action, Dashboard
from kmrt.tui.view import DashboardState, fold

N_ROWS = 3_000_000
PROGRAM = Fit(k=10, init="first", picture=True)
SCREEN_PACE_S, LINES_PACE_S = 0.6, 0.1
RESTART_S = 10.0
KILL_WORKER_AT, KILL_MASTER_AT = 5, 10  # iterations, when there is nobody to press the keys


def spiral() -> Array:
    """Return points on two arms. The first rows lie at one tip, from where the centroids have a long way to go."""
    random = np.random.default_rng(0)
    radius = np.sqrt(random.uniform(0.01, 1, N_ROWS))
    angle = 6 * radius + np.pi * random.integers(2, size=N_ROWS)
    radius[: PROGRAM.k], angle[: PROGRAM.k] = 1, 6
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    return np.asarray(points + random.normal(scale=0.05, size=points.shape), np.float32)


def fit_digest(rows: Array, placement: Placement, listener: events.Listener | None = None) -> str:
    collector, title = LabelCollector(len(rows)), f"spiral, k={PROGRAM.k}"
    model = run_program(PROGRAM, ArraySource(rows), placement, title=title, on_event=listener, on_rows=collector)
    parts = (model.centroids, collector.labels, np.float64(model.labelling.inertia))
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


class FaultInjector:
    """Kills the cluster's processes, and starts each again a little later, as a service manager would."""

    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster
        self._restarts: list[threading.Timer] = []
        self.workers_killed = self.masters_killed = 0

    def kill_worker(self, view: DashboardState) -> None:
        shares = {worker.pid: worker.share for worker in view.workers}
        working = [node for node in self._cluster.workers if node.alive and node.pid in shares]
        if working and view.running:
            self._kill(max(working, key=lambda node: shares[node.pid]))
            self.workers_killed += 1

    def kill_master(self, view: DashboardState) -> None:
        for node in self._cluster.masters:
            if node.alive and node.address == view.master and view.running:
                self._kill(node)
                self.masters_killed += 1

    def _kill(self, node: Node) -> None:
        node.kill()
        self._restarts.append(threading.Timer(RESTART_S, node.start))
        self._restarts[-1].start()

    def close(self) -> None:
        for restart in self._restarts:
            restart.cancel()
            restart.join()


@contextlib.contextmanager
def _demo_cluster(pace_s: float) -> Iterator[tuple[Placement, FaultInjector]]:
    with tempfile.TemporaryDirectory(prefix="kmrt-demo-") as folder, LocalCluster(Path(folder), 2, 3) as cluster:
        cluster.await_workers()
        with contextlib.closing(FaultInjector(cluster)) as faults:
            yield Placement(masters=tuple(cluster.addresses), key_file=cluster.key_file, pace_s=pace_s), faults


def _compare(expected: str, found: str, faults: FaultInjector) -> Text:
    if found != expected:
        raise KmrtError(f"the results differ: SHA-256 {expected} undisturbed, but {found} on the cluster")
    kills = f"{words.count(faults.workers_killed, 'worker')} and {words.count(faults.masters_killed, 'master')}"
    return Text.assemble(
        (f"✔ The same bytes, with {kills} killed on the way.\n\n", f"bold {palette.GREEN}"),
        "SHA-256 of the centroids, the labels and the inertia:\n",
        f"  undisturbed, in one process  {expected[:32]}…\n",
        f"  on the cluster               {found[:32]}…",
    )


class _DashboardClosedError(Exception):
    """The user closed the dashboard before the end."""


def _run_on_dashboard(rows: Array, expected: str, placement: Placement, faults: FaultInjector) -> Text:
    dashboard: Dashboard = Dashboard(
        actions=[
            Action("w", "Kill a worker", lambda: faults.kill_worker(dashboard.view)),
            Action("m", "Kill the master", lambda: faults.kill_master(dashboard.view)),
        ],
        note="slowed down",
        plot_s=0,
    )

    def work(listener: events.Listener) -> Text:
        comparison = _compare(expected, fit_digest(rows, placement, listener), faults)
        dashboard.announce("One answer", comparison)
        return comparison

    def leave(_: events.Event) -> None:
        raise _DashboardClosedError

    try:
        return watch.attend(dashboard, work, leave)
    except _DashboardClosedError:
        return Text("Left before the end, so there is no result to compare.")


def _run_with_lines(rows: Array, expected: str, placement: Placement, faults: FaultInjector) -> Text:
    view = DashboardState()

    def print_event(event: events.Event) -> None:
        nonlocal view
        before, view = view, fold(view, event)
        if view.happenings is not before.happenings and (entry := story.tell(event)):
            _print(f"  {entry.sign} {entry.text}")
        if not isinstance(event, events.Iteration):
            return
        if event.iteration % 5 == 0:
            _print(f"    iteration {event.iteration}: inertia {event.inertia:,.1f}")
        if event.iteration >= KILL_WORKER_AT and not faults.workers_killed:
            _print("Killing a worker with SIGKILL.")
            faults.kill_worker(view)
        elif event.iteration >= KILL_MASTER_AT and not faults.masters_killed:
            _print("Killing the leading master with SIGKILL.")
            faults.kill_master(view)

    return _compare(expected, fit_digest(rows, placement, print_event), faults)


def _print(line: str) -> None:
    print(line, flush=True)


def run_demo(pace_s: float | None) -> None:
    on_screen = watch.has_terminal() and sys.stdout.isatty()
    pace_s = pace_s or (SCREEN_PACE_S if on_screen else LINES_PACE_S)
    _print(f"Clustering {N_ROWS:,} generated rows in this process, undisturbed. A first run also compiles the kernels.")
    rows = spiral()
    expected = fit_digest(rows, Placement())
    _print(f"Starting two masters and three workers for the same job, slowed to {pace_s:g} s a pass to be watched.")
    with _demo_cluster(pace_s) as (placement, faults):
        comparison = (_run_on_dashboard if on_screen else _run_with_lines)(rows, expected, placement, faults)
    _print(comparison.plain)
