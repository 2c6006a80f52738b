import subprocess
import sys
import time

import psutil

OWNER = """
import pathlib, signal, sys
from kmrt.cli.cluster import LocalCluster
with LocalCluster(pathlib.Path(sys.argv[1]), masters=1, workers=0) as cluster:
    cluster.masters[0].signal(signal.SIGSTOP)
    print(cluster.masters[0].pid, flush=True)
    sys.stdin.read()
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_frozen_node_does_not_outlive_a_killed_owner(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        try:
            master = psutil.Process(int(owner.stdout.readline()))
            assert not has_ended(master)
        finally:
            owner.kill()
    deadline = time.monotonic() + 30
    while not has_ended(master):
        assert time.monotonic() < deadline
        time.sleep(0.01)
