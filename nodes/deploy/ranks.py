"""mpirun and srun tell this process its place among the others."""

import contextlib
import os
import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from kmrt.actors.resolver import resolve
from kmrt.algorithms.backends.devices import deal_devices
from kmrt.errors import InputError
from kmrt.nodes.deploy import resources


class _Variables(NamedTuple):
    place: tuple[str, str, str, str]  # the rank, the number of ranks, and the same two on this host
    launch_id: tuple[str, ...] = ()


_RANK_LIST = "SLURM_GTIDS"  # lists this host's ranks instead of counting them

# Slurm comes last: an mpirun in a batch job starts its daemons with srun, and its ranks inherit their variables.
_LAUNCHERS = (
    _Variables(
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("PMIX_NAMESPACE",),
    ),
    _Variables(("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")),
    # A batch script has a rank too, but it has no step until it calls srun.
    _Variables(
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", _RANK_LIST), ("SLURM_JOB_ID", "SLURM_STEP_ID")
    ),
)


@dataclass(frozen=True)
class Rank:
    index: int
    size: int
    local_index: int
    local_size: int
    launch_id: str  # the same for all ranks of a launch; empty if the launcher gives none

    def threads(self) -> int:
        """Return the CPUs that this rank is bound to, and no more than its share of those of the host's ranks."""
        cpus = resources.allowed_cpus()
        pool = min(_launcher_cpus(), int(os.environ.get("SLURM_CPUS_ON_NODE") or sys.maxsize))
        return max(1, min(cpus, int(min(max(cpus, pool), resources.cgroup_limits()[0])) // self.local_size))

    def memory_bytes(self) -> int:
        return resources.default_memory_bytes() // self.local_size

    def device(self, request: str) -> str:
        return request if ":" in request else deal_devices(request, self.local_size)[self.local_index]

    def hosts(self, interface: str | None) -> tuple[str, str]:
        """Return where this rank would listen, and the name by which the others would reach it."""
        if interface is None:
            name = socket.gethostname()
            return ("127.0.0.1", "127.0.0.1") if self.local_size == self.size else (_wildcard(name), name)
        listed = psutil.net_if_addrs()
        found = {name: one.address for name in listed for one in listed[name] if one.family == socket.AF_INET}
        if interface not in found:
            raise InputError(
                f"{socket.gethostname()} has no interface {interface!r} with an IPv4 address: it has {', '.join(found)}"
            )
        return found[interface], found[interface]


def _launcher_cpus() -> int:
    """Count the CPUs of the process that started this host's ranks: the nearest ancestor that is no part of a rank.

    A rank's own affinity does not tell whether its CPUs are its alone.
    """
    own = {launcher.place[0]: os.environ.get(launcher.place[0]) for launcher in _LAUNCHERS}
    with contextlib.suppress(psutil.Error, AttributeError):  # it is another user's, or the system has no affinities
        for ancestor in psutil.Process().parents():
            if any(ancestor.environ().get(name) != value for name, value in own.items()):
                return len(ancestor.cpu_affinity())
    return os.cpu_count() or 1


def _wildcard(host: str) -> str:
    with contextlib.suppress(OSError):  # the other hosts may know the name, though this one does not
        if ":" in resolve(host):
            return "::"
    return "0.0.0.0"


def find_rank(environment: Mapping[str, str] = os.environ) -> Rank:
    launcher = next((one for one in _LAUNCHERS if all(name in environment for name in one.place)), None)
    if launcher is None:
        raise InputError(
            "`kmrt launch` must be started by a launcher, as in `mpirun -n 4 kmrt launch -- ...` or "
            "`srun kmrt launch -- ...`. For several processes on this machine, give the job --workers instead"
        )
    given = {name: environment[name] for name in launcher.place}
    with contextlib.suppress(ValueError):
        numbers = [text.count(",") + 1 if name == _RANK_LIST else int(text) for name, text in given.items()]
        index, size, local_index, local_size = numbers
        if 0 <= index < size and 0 <= local_index < local_size <= size:
            launch_id = " ".join(environment.get(name, "") for name in launcher.launch_id)
            return Rank(index, size, local_index, local_size, launch_id)
    raise InputError(f"the launcher's ranks make no sense: {' '.join(map('='.join, given.items()))}")
