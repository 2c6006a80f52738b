import re
import shutil
import subprocess

import numpy as np
import pytest


def test_a_cluster_gives_the_same_bytes_through_faults(script, tmp_path):
    printed = script("chaos", "--seed", 1, "--workers", 2, "--pace", 0.01)
    assert "the same bytes" in printed and re.search("The detached job: fetched 1.* drained [1-9]", printed)
    assert {"KILL", "FREEZE", "RESTART", "REPLACE"} <= set(printed.split())
    assert re.search(r"Faults by phase: .*iterating [1-9]", printed)
    assert re.search(r"Faults of files: fill [1-9].*waits for the input [1-9]", printed)
    assert list(tmp_path.glob("kmrt-chaos-*")) == []


def test_a_given_job_that_does_not_end_in_time_fails_and_leaves_its_logs(script, tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((100, 2), np.float32))
    job = ["fit", tmp_path / "rows.npy", "-k", 2, "--init", "first", "--max-iter", 2]
    printed = script("chaos", "--masters", 0, "--workers", 0, "--timeout", 0.01, "--", *job, status=1)
    assert "a hang" in printed
    assert len(list(tmp_path.glob("kmrt-chaos-*/client.log"))) == 1


@pytest.mark.parametrize("name", ["labels.npy", "clusters/extra.csv"])
def test_a_changed_or_extra_file_fails_the_check(script, tmp_path, name):
    from scripts.chaos import Failure, check
    from scripts.running import digests

    (tmp_path / "clusters").mkdir()
    (tmp_path / "labels.npy").write_bytes(b"0")
    expected = digests(tmp_path)
    check(tmp_path, expected, tmp_path)
    (tmp_path / name).write_bytes(b"1")
    with pytest.raises(Failure, match=name):
        check(tmp_path, expected, tmp_path)


def test_a_schedule_follows_its_seed_and_has_a_fault_in_every_phase(script):
    from scripts.faults.schedule import VICTIMS, draw_schedule

    lengths_s = {"profiling": 0.01, "iterating": 5.0, "labelling": 0.01}
    first, again, other = (draw_schedule(seed, lengths_s, VICTIMS, 3, harms_input=True) for seed in (1, 1, 2))
    assert first == again != other
    assert {"fill", "remove", "replace"} <= {fault.harm for fault in first}
    assert list(dict.fromkeys(fault.phase for fault in first)) == list(lengths_s)


def has_namespaces():
    tools = all(shutil.which(tool) for tool in ("unshare", "ip", "nft"))
    probe = ["unshare", "--net", "--mount", "--map-root-user", "nft", "add table bridge probe"]
    return tools and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.mark.long
@pytest.mark.skipif(not has_namespaces(), reason="needs network namespaces, iproute2 and nftables")
def test_separate_hosts_give_the_same_bytes_through_a_split(script):
    assert re.search("both masters active.*the same", script("faults.partitions", "--workers", 2, "--runs", "split"))
