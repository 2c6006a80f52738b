"""`kmrt launch` under a real mpirun, and as ranks that are told what srun tells them."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kmrt.cli.launch import meeting_file
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.deploy import launch
from kmrt.nodes.deploy.ranks import Rank, find_rank
from tests.cli.traces import answer, events, wait_until

LAUNCH = [sys.executable, "-m", "kmrt", "launch", "--"]
FIT = "fit blobs.npy -k 40 --init random --tol 0"  # a poor start takes dozens of iterations
LAUNCH_WITH_NOTICES = """
import logging, threading, time
from kmrt.cli import main
def compile_forever():
    while True:
        logging.getLogger("kmrt.compile").info("Compiling on rank 1")
        time.sleep(0.1)
threading.Thread(target=compile_forever, daemon=True).start()
main()
"""
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_plm": "isolated",
}


def under_srun(rank, size):
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "0",
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(rank),
        "SLURM_STEP_NUM_TASKS": str(size),
        "SLURM_GTIDS": ",".join(map(str, range(size))),
    }


@pytest.fixture
def spawn():
    started = []

    def call(arguments, variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(arguments, env=os.environ | variables, text=True, **pipes))
        return started[-1]

    yield call
    for process in started:
        process.terminate()
        process.communicate()


@pytest.fixture
def rank(spawn):
    return lambda index, command: spawn([*LAUNCH, *command.split()], under_srun(index, 2))


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
@pytest.mark.long
def test_under_mpirun_a_killed_job_resumes_to_the_same_bytes(kmrt, spawn, blocks):
    def both_have_worked(status):
        return sum(worker["share"] > 0 and worker["rows_per_s"] > 0 for worker in status["workers"]) == 2

    fit = "fit blocks.npy -k 40 --init random --tol 0 --max-iter 100 --no-tables"
    command = ["mpirun", "-n", "2", *LAUNCH, *fit.split(), "--out", "result", "--events", "events.jsonl"]
    first = spawn([*command, "--pace", "0.2"], OPEN_MPI)
    wait_until(lambda: any(map(both_have_worked, events("status"))))
    wait_until(lambda: any(one["iteration"] for one in events("snapshot")))
    ranks = [psutil.Process(joined["pid"]) for joined in events("worker_joined")]
    for process in ranks:
        process.kill()
    assert first.wait() != 0

    second = spawn(command, OPEN_MPI)
    out, err = second.communicate()
    assert second.returncode == 0, err
    assert events("resumed")[0]["iteration"] > 0
    assert len(out.splitlines()) == len(kmrt(f"{fit} --out plain").out.splitlines())
    assert answer("result") == answer("plain")
    assert not list(Path().glob(".kmrt-launch*"))


def test_a_late_rank_hears_of_bad_input_which_rank_0_alone_tells(rank):
    command, path = "moving missing.txt --out output.txt", meeting_file(Path("output.txt"), "7 0")
    leader = rank(0, command)
    assert "missing.txt" in leader.stderr.readline()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    late = rank(1, command)
    assert (late.communicate(), late.returncode, leader.wait()) == (("", ""), 2, 2)
    assert not path.exists()


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, 1)])
def test_a_rank_passes_a_stale_file_tells_its_notices_and_ends_with_rank_0(rank, spawn, blobs, ending, status):
    launch.write_invitation(meeting_file(Path("result"), "7 0"), launch.Invitation("tcp://127.0.0.1:0", b"old"))
    command = f"{FIT} --out result --events events.jsonl --pace 30"  # it must not end by itself
    other = spawn([sys.executable, "-c", LAUNCH_WITH_NOTICES, "launch", "--", *command.split()], under_srun(1, 2))
    leader = rank(0, command)
    wait_until(lambda: leader.poll() is not None or "Compiling on rank 1" in [one["text"] for one in events("notice")])
    assert leader.poll() is None
    leader.send_signal(ending)
    assert other.wait() == status
    assert ("lost rank 0" in other.stderr.read()) == (ending == signal.SIGKILL)


def test_a_rank_that_sees_no_file_says_so(monkeypatch):
    monkeypatch.setattr(launch, "MEETING_S", 0.01)
    with pytest.raises(KmrtError, match="sees no file absent"):
        launch.follow(Rank(1, 2, 0, 1, ""), Path("absent"), 1, "cpu", None)


def test_another_users_file_is_no_invitation(monkeypatch):
    invitation, path, user = launch.Invitation("tcp://node:1", b"secret"), Path("file"), os.geteuid()
    launch.write_invitation(path, invitation)
    assert launch.read_invitation(path) == invitation
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    assert launch.read_invitation(path) is None


def test_mistakes_are_refused_before_the_ranks_meet(kmrt, monkeypatch):
    assert "must be started by a launcher" in kmrt(f"launch -- {FIT} --out result", status=2).err
    for name, value in under_srun(0, 2).items():
        monkeypatch.setenv(name, value)
    assert "neither --workers" in kmrt(f"launch -- {FIT} --out result --workers 2", status=2).err
    assert "no interface 'ib9'" in kmrt(f"launch --interface ib9 -- {FIT} --out result", status=2).err


def test_mpirun_in_a_batch_job_outranks_slurm():
    mpich = {"PMI_RANK": "5", "PMI_SIZE": "8", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}
    assert find_rank(under_srun(1, 2) | mpich) == Rank(5, 8, 1, 4, "")
    with pytest.raises(InputError, match="PMI_RANK=8"):
        find_rank(mpich | {"PMI_RANK": "8"})


def test_ranks_on_one_host_share_it_and_listen_on_loopback():
    alone, crowded = Rank(0, 8, 0, 1, ""), Rank(1, 1024, 1, 1024, "")
    assert (crowded.threads(), crowded.memory_bytes()) == (1, alone.memory_bytes() // 1024)
    assert (alone.device("auto"), crowded.device("auto")) == ("auto:0", "auto:1")
    assert (alone.hosts(None)[0], crowded.hosts(None)[0]) == ("0.0.0.0", "127.0.0.1")
