"""Workers that cannot see the input, and have no memory to keep its rows in."""

import contextlib
import os
import resource
import signal
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from kmrt import events
from kmrt.data.arrays import ArraySource
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.protocol.fingerprint import shape_of, take_fingerprint
from kmrt.nodes.protocol.records import Job
from kmrt.nodes.worker import spill
from tests.nodes.toys import NO_CACHE_BYTES, Churn, at_iteration, of_kind, run_and_check, table

N_BLOCKS = 20
CRAMPED = Placement(workers=1, threads=2, memory_bytes=2 * NO_CACHE_BYTES, pace_s=0.02)


class Counted(ArraySource):
    def __init__(self):
        super().__init__(table())
        self.sent = -N_BLOCKS  # the client also reads each block for its hash

    def read(self, start, stop):
        self.sent += 1
        return super().read(start, stop)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def worker_pid(seen):
    return of_kind(events.WorkerJoined, seen)[-1].pid


def spill_files(pid, folder):
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if str(link.readlink()).startswith(f"{folder}/"):
                found.append(link)
    return found


def test_rows_are_sent_once_to_each_worker_and_a_killed_one_leaves_no_file(folder):
    def kill(seen):
        (file,) = spill_files(worker_pid(seen), folder)
        assert (file.stat().st_size, file.stat().st_nlink) == (table().nbytes, 0)
        os.kill(worker_pid(seen), signal.SIGKILL)

    run_and_check(Churn(rounds=12), CRAMPED, source=(source := Counted()), react=at_iteration(2, kill))
    assert source.sent == 2 * N_BLOCKS
    assert not list(folder.iterdir())


def test_rows_that_the_disk_has_changed_are_sent_again(folder):
    def damage(seen):
        with spill_files(worker_pid(seen), folder)[0].open("r+b") as file:
            file.write(np.float32(1234).tobytes())

    seen = run_and_check(Churn(rounds=12), CRAMPED, source=(source := Counted()), react=at_iteration(2, damage))
    assert "came back changed" in of_kind(events.Notice, seen)[0].text
    assert source.sent > N_BLOCKS


def test_rows_that_the_disk_cannot_take_are_sent_in_each_pass():
    class Late(Counted):
        def read(self, start, stop):
            assert self.sent < 0 or limited.wait(30)
            return super().read(start, stop)

    def fill_disk(event, _seen):
        if isinstance(event, events.WorkerJoined):
            psutil.Process(event.pid).rlimit(resource.RLIMIT_FSIZE, (table().nbytes // 2 + 5,) * 2)
            limited.set()

    limited = threading.Event()
    seen = run_and_check(Churn(rounds=3), CRAMPED, source=(source := Late()), react=fill_disk)
    assert ["File too large" in notice.text for notice in of_kind(events.Notice, seen)] == [True]
    assert source.sent == N_BLOCKS + 3 * N_BLOCKS // 2


def weighted_spill():
    source, said = ArraySource(table(25), np.arange(25.0)), []
    known = {"shape": shape_of(source), "block_rows": 10, "fingerprint": take_fingerprint(Churn(), source)}
    return spill.Spill(Job(id="job", title="", program_name="", program=None, **known), said.append), source, said


def test_weights_and_a_short_block_come_back_from_a_slot_that_is_used_again():
    disk, source, said = weighted_spill()
    disk.put(0, source.read(0, 10))
    disk.put(1, source.read(10, 20))
    disk.discard(0)
    disk.put(2, source.read(20, 25))
    np.testing.assert_equal([disk.get(1), disk.get(2)], [source.read(10, 20), source.read(20, 25)])
    assert (0 in disk, said) == (False, [])


def test_the_last_of_a_disk_is_left_free(monkeypatch):
    monkeypatch.setattr(spill, "RESERVE_BYTES", 1 << 60)
    disk, source, said = weighted_spill()
    disk.put(0, source.read(0, 10))
    assert 0 not in disk
    assert "is free" in said[0]
