import os
import socket
from types import SimpleNamespace

import psutil
import pytest

from kmrt.nodes.deploy import resources
from kmrt.nodes.deploy.ranks import Rank


def process(cpus, **environment):
    return SimpleNamespace(environ=lambda: environment, cpu_affinity=lambda: range(cpus))


@pytest.mark.parametrize(
    ("launcher_cpus", "slurm_cpus", "threads"),
    [(16, "", 4), (128, "16", 4), (128, "", 16), (128, "64", 16)],
    ids=["unbound", "unbound under Slurm", "bound", "bound under Slurm"],
)
def test_four_ranks_that_may_each_use_16_of_128_cpus(monkeypatch, launcher_cpus, slurm_cpus, threads):
    ancestors = [process(16, PMI_RANK="1"), process(launcher_cpus), process(128)]  # a wrapper, mpirun and a shell
    monkeypatch.setattr(psutil.Process, "parents", lambda _: ancestors)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(resources, "cgroup_limits", lambda: (float("inf"), float("inf")))
    monkeypatch.setenv("PMI_RANK", "1")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", slurm_cpus)
    assert Rank(1, 4, 1, 4, "").threads() == threads


def test_rank_0_listens_on_ipv6_if_its_name_has_no_other_address(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET6, 0, 0, "", ("::1", 0, 0, 0))])
    assert Rank(0, 2, 0, 1, "").hosts(None) == ("::", socket.gethostname())
