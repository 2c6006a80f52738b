"""`kmrt master`, `worker`, `status` and `cancel` run and manage a cluster that outlives its jobs."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from kmrt.cli.options import (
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
from kmrt.cli.streams import print_answer
from kmrt.tui.words import plain

MASTER_EXAMPLES = [
    "kmrt master --bind tcp://0.0.0.0:5555 --state state",
    "kmrt master --bind tcp://0.0.0.0:5555 --state state \\",
    "    --masters tcp://node1:5555,tcp://node2:5555",
]
WORKER_EXAMPLES = ["kmrt worker --master tcp://node1:5555,tcp://node2:5555"]
STATUS_EXAMPLES = ["kmrt status tcp://node1:5555 --json"]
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
    """Lend this machine to a master, until stopped."""
    from kmrt.cli.logs import node_log
    from kmrt.nodes.deploy.serving import serve_worker

    with node_log(quiet, events) as publish:
        serve_worker(
            addresses(master), threads=threads, device=device, memory_bytes=memory, key_file=key_file, on_event=publish
        )


def status(masters: Masters, key_file: KeyFile = None, as_json: Json = False) -> None:
    """List a cluster's jobs and workers."""
    import msgspec

    from kmrt.cli.summary import describe_cluster
    from kmrt.nodes import cluster

    found = cluster.status(addresses(masters), key_file)
    print_answer(json.dumps(msgspec.to_builtins(found)) if as_json else describe_cluster(found))


def cancel(
    masters: Masters,
    job: Annotated[str, Argument(metavar="JOB", help="The job's id, as `kmrt status` lists it.")],
    key_file: KeyFile = None,
) -> None:
    """End a running or queued job. Its snapshot is kept."""
    from kmrt.nodes import cluster

    cluster.cancel(addresses(masters), job, key_file)
    print(f"Cancelled {plain(job)}.")
