"""The master's CPU time for a pass with hundreds of workers, against a bare pyzmq exchange of the same bytes.

A real `kmrt master` runs a real fit over TCP with CURVE. It has one CPU, and its workers, many to a process, share the
others. Linux only.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
import zmq

from kmrt import events
from kmrt.actors.host import Host
from kmrt.actors.system import Guardian
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.cli.cluster import START_TIMEOUT_S, LocalCluster
from kmrt.data.arrays import ArraySource
from kmrt.data.inputs import open_inputs
from kmrt.nodes.deploy import wiring
from kmrt.nodes.deploy.environment import make_environment
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from kmrt.nodes.protocol.keys import read_secret
from kmrt.nodes.worker.worker import Worker
from scripts.tables import markdown

BLOCKS_A_WORKER = 4
WORKERS_A_PROCESS = 64
WARM_UP_PASSES = 3
MASTER_CPU, *OTHER_CPUS = sorted(os.sched_getaffinity(0))


class Cost(NamedTuple):
    """Of one pass, at the master."""

    cpu_s: float
    wall_s: float
    sent_bytes: int
    received_bytes: int
    memory_bytes: int


@contextlib.contextmanager
def hosted(host: Callable[..., None], n_workers: int, *arguments: object) -> Iterator[list[Connection]]:
    """Processes that each host some of the workers, and a pipe to each."""
    context, pipes = multiprocessing.get_context("spawn"), []
    with contextlib.ExitStack() as stack:
        for first in range(0, n_workers, WORKERS_A_PROCESS):
            near, far = context.Pipe()
            process = context.Process(target=host, args=(far, min(WORKERS_A_PROCESS, n_workers - first), *arguments))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(near)
        yield pipes


def host_workers(pipe: Connection, count: int, address: str, secret: bytes, program: Fit, rows: Path) -> None:
    """Answers each question on the pipe with the bytes that its workers have received."""

    def populate(guardian: Guardian) -> None:
        world = wiring.networked_world(guardian, secret)
        for _ in range(count):
            guardian.spawn(functools.partial(Worker, world, [address], make_environment(1, "cpu", None)))

    # A thread for each worker would starve their heartbeats. Without one, so would loading the kernels, which is
    # therefore done first.
    run_job(program, ArraySource(np.load(rows, "r")[: 8 * program.k]))
    host = Host(populate, print, inline=True)
    host.start()
    with contextlib.suppress(EOFError):
        while pipe.recv():
            pipe.send(host.system.received_bytes)


def measure_kmrt(program: Fit, rows: Path, n_workers: int, folder: Path) -> Cost:
    source = open_inputs([str(rows)])
    in_process = run_job(program, source)  # which also compiles the kernels, once for all
    readings, received = [], []
    with (
        LocalCluster(folder, masters=1, workers=0) as cluster,
        hosted(host_workers, n_workers, cluster.addresses[0], read_secret(cluster.key_file), program, rows) as pipes,
        mock.patch.object(Fit, "block_rows", lambda *_: source.n_rows // n_workers // BLOCKS_A_WORKER),
    ):
        master = psutil.Process(cluster.masters[0].pid)
        n_processes = -(-n_workers // WORKERS_A_PROCESS)
        cluster.await_workers(n_workers, START_TIMEOUT_S * n_processes)  # they may all start on one CPU
        for thread in master.threads():
            os.sched_setaffinity(thread.id, [MASTER_CPU])

        def sent_bytes() -> int:
            for pipe in pipes:
                pipe.send(True)
            return sum(pipe.recv() for pipe in pipes)

        def on_event(event: events.Event) -> None:
            if isinstance(event, events.WorkerLost):
                sys.exit(f"a worker was lost ({event.reason}): the machine is too busy for so many")
            # Not the last iteration, after which the labels flow.
            if isinstance(event, events.Iteration) and WARM_UP_PASSES <= event.iteration < program.max_iter:
                received.append(event.bytes_per_pass)
                if event.iteration in (WARM_UP_PASSES, program.max_iter - 1):
                    cpu_s = sum(master.cpu_times()[:2])
                    readings.append((cpu_s, time.monotonic(), sent_bytes(), master.memory_info().rss))

        placement = Placement(masters=cluster.addresses, key_file=cluster.key_file)
        model = run_job(program, source, placement, on_event=on_event)
    if model.centroids.tobytes() != in_process.centroids.tobytes():
        sys.exit("the centroids differ from those of an in-process fit")
    if len(readings) < 2:
        sys.exit(f"the fit converged after {model.n_iter} iterations: ask for fewer passes")
    cpu_s, wall_s, sent, _ = np.subtract(readings[1], readings[0]) / (len(received) - 1)
    return Cost(cpu_s, wall_s, int(sent), int(np.mean(received[1:])), readings[1][3])


def host_echoes(pipe: Connection, count: int, address: str, server_key: bytes, answer_bytes: int) -> None:
    poller, answer = zmq.Poller(), bytes(answer_bytes)
    sockets = [zmq.Context.instance().socket(zmq.DEALER) for _ in range(count)]
    for socket in sockets:
        socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        socket.curve_serverkey = server_key
        socket.connect(address)
        socket.send(b"")
        poller.register(socket, zmq.POLLIN)
    while True:
        for socket, _ in poller.poll():
            socket.recv(copy=False)
            socket.send(answer)


def measure_bare(cost: Cost, n_workers: int, passes: int) -> float:
    """CPU seconds a pass: one shared frame to each peer and one back, blocking, with no copy and no decoding."""
    public, private = zmq.curve_keypair()
    os.sched_setaffinity(0, [MASTER_CPU])  # for ZeroMQ's threads to inherit
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger, router.curve_secretkey, router.curve_server = 0, private, True
        address = f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}"
        os.sched_setaffinity(0, OTHER_CPUS)
        with hosted(host_echoes, n_workers, address, public, cost.received_bytes // n_workers):
            os.sched_setaffinity(0, [MASTER_CPU])
            peers = [router.recv_multipart()[0] for _ in range(n_workers)]
            task, spent_s = zmq.Frame(bytes(cost.sent_bytes // n_workers)), []
            for _ in range(WARM_UP_PASSES + passes):
                began_s = time.process_time()
                for peer in peers:
                    router.send(peer, zmq.SNDMORE)
                    router.send(task, copy=False)
                for _ in peers:
                    router.recv()
                    router.recv(copy=False)
                spent_s.append(time.process_time() - began_s)
    os.sched_setaffinity(0, OTHER_CPUS)
    return median(spent_s[WARM_UP_PASSES:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[256])
    parser.add_argument("--rows", type=int, nargs="+", default=[256, 2048], help="for each worker")
    parser.add_argument("-k", type=int, default=320)
    parser.add_argument("--columns", type=int, default=65)
    parser.add_argument("--passes", type=int, default=20)
    options = parser.parse_args()
    if not OTHER_CPUS:
        sys.exit("this needs two CPUs")
    os.sched_setaffinity(0, OTHER_CPUS)
    program, table = Fit(k=options.k, init="first", max_iter=WARM_UP_PASSES + options.passes + 1, tol=0.0), []
    for n_workers in options.workers:
        for n_rows in options.rows:
            with tempfile.TemporaryDirectory(prefix="kmrt-many-") as name:
                rows = Path(name, "rows.npy")
                np.save(rows, np.random.default_rng(0).random((n_workers * n_rows, options.columns), np.float32))
                cost = measure_kmrt(program, rows, n_workers, Path(name))
            bare_s = measure_bare(cost, n_workers, 3 * options.passes)
            sizes = [f"{size / n_workers / 1e3:.0f} kB" for size in (cost.sent_bytes, cost.received_bytes)]
            times = [f"{1e3 * seconds:.1f} ms" for seconds in (cost.wall_s, cost.cpu_s, bare_s)]
            table.append([n_workers, n_rows, *sizes, *times, f"{cost.cpu_s / bare_s:.2f}", cost.memory_bytes >> 20])
    header = ["Workers", "Rows each", "To each", "From each", "A pass", "Master's CPU", "Bare pyzmq", "Ratio"]
    print(markdown([*header, "Master's MiB"], table))


if __name__ == "__main__":
    main()
