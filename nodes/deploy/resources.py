"""These functions find what this process may use of its machine, and what it does use."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

MEMORY_SHARE = 0.5

_FRUGAL_SETTINGS = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "2", "OPENBLAS_NUM_THREADS": "1"}
_M_ARENA_MAX = -8
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def allowed_cpus() -> int:
    """Return the CPUs that this process may run on, or its container's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min(cpus, cgroup_limits()[0]) + 0.5))


def default_memory_bytes() -> int:
    """Return a share of the machine's memory, or of its container's, or of this process's address space."""
    return int(MEMORY_SHARE * min(_machine_bytes(), cgroup_limits()[1], _address_space_bytes()))


def _machine_bytes() -> int:
    if sys.platform != "win32":  # psutil is slow to import
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return psutil.virtual_memory().total


def conserve_address_space() -> None:
    """Under `ulimit -v`, keep libraries from reserving what they will not use. Call this before importing them.

    Arrow's allocator reserves 1 GiB, glibc 64 MiB for each thread, and OpenBLAS a buffer for each CPU.
    """
    if _address_space_bytes() < math.inf:
        import ctypes

        for name, value in _FRUGAL_SETTINGS.items():
            os.environ.setdefault(name, value)
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # this process has read its environment already
            mallopt(_M_ARENA_MAX, 2)


def _address_space_bytes() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def resident_bytes() -> int:
    import psutil  # not needed by a job that ends before its first heartbeat

    return int(psutil.Process().memory_info().rss)


@functools.cache
def cgroup_limits(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> tuple[float, float]:
    """Return the tightest limits on CPUs and on bytes of memory, from cgroups of version 1 or 2."""
    cpus = memory_bytes = math.inf
    for group in _groups(root, membership):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cpus = min(cpus, int(quota[0]) / int(quota[1]))
        for limit in _words(group / "memory.max") + _words(group / "memory.limit_in_bytes"):
            if limit.isdigit():
                memory_bytes = min(memory_bytes, int(limit))
    return cpus, memory_bytes


def _groups(root: Path, membership: Path) -> Iterator[Path]:
    """Yield this process's groups and all above them, since a limit on any of those binds it."""
    for line in _words(membership):
        controllers, _, path = line.partition(":")[2].partition(":")
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            yield root / controllers / level


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
