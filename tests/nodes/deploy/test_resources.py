import math

import pytest

from kmrt.nodes.deploy.resources import cgroup_limits


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (math.inf, math.inf)),
        ("0::/pod/box", {"pod/cpu.max": "150000 100000", "pod/box/memory.max": "4096"}, (1.5, 4096)),
        (
            "4:memory:/docker/1\n3:cpu:/docker/1",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "99"},
            (2, 99),
        ),
    ],
)
def test_a_containers_limits_are_found(tmp_path, membership, files, limits):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_limits(tmp_path, tmp_path / "membership") == limits
