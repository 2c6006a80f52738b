"""A real worker's environment is its threads, a device, memory and the input's files."""

import functools
import os
import socket
from collections.abc import Callable

from kmrt import events
from kmrt.algorithms.backends.devices import check_device, choose_device
from kmrt.data.source import Source
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.deploy import resources
from kmrt.nodes.deploy.wiring import new_id
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.nodes.protocol.programs import program_of
from kmrt.nodes.protocol.records import Job
from kmrt.nodes.worker.memory import PARSED_SHARE, Rule
from kmrt.nodes.worker.worker import WorkerEnvironment

MAX_THREADS = 4096
ASSUMED_SHARE_BYTES = 640 << 20  # for parsed rows, as the workers on a host may grow in number after the parsing


def check_resources(threads: int | None, device: str, memory_bytes: int | None, *, here: bool = True) -> None:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be between 1 and {MAX_THREADS}, not {threads}")
    if memory_bytes is not None and memory_bytes <= 0:
        raise InputError("memory must be above zero")
    check_device(device, here)


def open_shared_input(job: Job, memory_bytes: int, threads: int) -> Source | None:
    """Return the job's input, if this machine has files like it. Each block's hash is checked when it is read."""
    if job.recipe is None or job.fingerprint is None:
        return None
    from kmrt.data.inputs import open_recipe

    try:
        source = open_recipe(job.recipe, memory_bytes // PARSED_SHARE, threads)
    except KmrtError:  # no room for the parsed rows
        return None
    return source if source is not None and shape_of(source) == job.shape else None


def make_environment(
    threads: int | None,
    device: str,
    memory_bytes: int | None,
    open_source: Callable[[Job], Source | None] | None = None,
    on_event: events.Listener = lambda event: None,
    rule: Rule = "own",
    version: str = "",
) -> WorkerEnvironment:
    host = socket.gethostname()
    name = f"{host.partition('.')[0]}-{new_id()[:6]}"
    shown = device if device.startswith("cuda") else "cpu"  # until a job has made `auto` choose
    identity = m.Identity(name, host, os.getpid(), shown, threads or resources.allowed_cpus(), version=version)

    def device_for(job: Job) -> str:
        return choose_device(device, program_of(job), job.shape, identity.threads)

    memory_bytes = memory_bytes or resources.default_memory_bytes()
    sure_bytes = min(memory_bytes, ASSUMED_SHARE_BYTES) if rule == "host" else memory_bytes
    open_source = open_source or functools.partial(open_shared_input, memory_bytes=sure_bytes, threads=identity.threads)
    return WorkerEnvironment(identity, memory_bytes, open_source, device_for, resources.resident_bytes, on_event, rule)
