"""`kmrt master` and `worker` run a cluster that outlives its jobs; `status`, `jobs`, `cancel` and `drain` manage it."""

import json
import time
from pathlib import Path
from typing import Annotated

from typer import Argument

from kmrt.cli.options import (
    RESULTS,
    RUNNING,
    Device,
    EventsFile,
    Json,
    KeyFile,
    Masters,
    Memory,
    Quiet,
    Threads,
    addresses,
    option,
)
from kmrt.cli.standing.detaching import JobId
from kmrt.cli.streams import print_answer, warn
from kmrt.errors import KmrtError
from kmrt.tui.words import plain

MASTER_EXAMPLES = [
    "kmrt master --bind tcp://0.0.0.0:5555 --state state",
    "kmrt master --bind tcp://0.0.0.0:5555 --state state \\",
    "    --masters tcp://node1:5555,tcp://node2:5555",
]
WORKER_EXAMPLES = ["kmrt worker --master tcp://node1:5555,tcp://node2:5555"]
STATUS_EXAMPLES = ["kmrt status tcp://node1:5555 --json", "kmrt status tcp://node1:5555,tcp://node2:5555 --check"]
JOBS_EXAMPLES = ["kmrt jobs tcp://node1:5555"]
DRAIN_EXAMPLES = ["kmrt drain tcp://node1:5555 node7"]
CANCEL_EXAMPLES = ["kmrt cancel tcp://node1:5555 JOB"]


def master(
    bind: Annotated[
        str, option(RUNNING, "ADDR", "Where to listen, as tcp://HOST:PORT. The host 0.0.0.0 is every network.")
    ],
    state: Annotated[Path, option(RUNNING, "DIR", "The folder for this master's journal.")],
    masters: Annotated[str | None, option(RUNNING, "ADDR,ADDR", "All masters, this one too, in rank order.")] = None,
    key_file: KeyFile = None,
    quiet: Quiet = False,
    events: EventsFile = None,
) -> None:
    """Queue jobs and share them among workers, until stopped."""
    from kmrt.cli.logs import node_log
    from kmrt.nodes.deploy.serving import serve_master

    with node_log(quiet, events) as publish:
        serve_master(bind, state, addresses(masters) if masters else (), key_file=key_file, on_event=publish)


def worker(
    master: Annotated[str, option(RUNNING, "ADDR[,ADDR]", "All masters, in rank order.")],
    threads: Threads = None,
    device: Device = "auto",
    memory: Memory = None,
    key_file: KeyFile = None,
    quiet: Quiet = False,
    events: EventsFile = None,
) -> None:
    """Lend this machine to a master, until drained or stopped."""
    from kmrt.cli.logs import node_log
    from kmrt.nodes.deploy.serving import serve_worker

    with node_log(quiet, events) as publish:
        serve_worker(
            addresses(master), threads=threads, device=device, memory_bytes=memory, key_file=key_file, on_event=publish
        )


def status(
    masters: Masters,
    check: Annotated[
        bool, option(RESULTS, None, "Exit 1 if a master is down, or there is no worker.", "--check")
    ] = False,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> None:
    """List a cluster's masters, workers and unfinished jobs."""
    import msgspec

    from kmrt.cli.standing.reports import describe_cluster, shortfalls
    from kmrt.nodes import cluster

    found = cluster.status(addresses(masters), key_file)
    print_answer(json.dumps(msgspec.to_builtins(found)) if as_json else describe_cluster(found))
    if check and (lacking := shortfalls(found)):
        raise KmrtError("; ".join(lacking))


def jobs(masters: Masters, key_file: KeyFile = None, as_json: Json = False) -> None:
    """List a cluster's queued, running and recent jobs."""
    import msgspec

    from kmrt.cli.standing.reports import describe_jobs
    from kmrt.nodes import cluster

    found = cluster.jobs(addresses(masters), key_file)
    print_answer(json.dumps(msgspec.to_builtins(found)) if as_json else describe_jobs(found, time.time()))


def cancel(masters: Masters, job: JobId, key_file: KeyFile = None) -> None:
    """End an unfinished job. Its snapshot is kept."""
    from kmrt.nodes import cluster

    cluster.cancel(addresses(masters), job, key_file)
    print(f"Cancelled {plain(job)}.")


def drain(
    masters: Masters,
    worker: Annotated[str, Argument(metavar="WORKER", help="A worker, or a host, as `kmrt status` lists it.")],
    key_file: KeyFile = None,
) -> None:
    """Have a worker hand over its rows and exit, and wait for that."""
    from kmrt.nodes import cluster

    for name in cluster.drain(addresses(masters), worker, key_file):
        print(f"Worker {plain(name)} has left.")
    left = cluster.status(addresses(masters), key_file)
    if not left.workers:
        warn("no worker is left, so jobs wait until one joins")
    for job in left.jobs:
        if job.detached and job.copies == 0:
            warn(f"no worker has all the rows of job {job.job}: unless one sees its input, `kmrt wait` must send them")
