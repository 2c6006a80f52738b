import queue
import subprocess
import sys
import threading
import time
from contextlib import closing

import lmdb
import numpy as np
import pytest

from kmrt import journal
from kmrt.errors import InputError, KmrtError
from kmrt.journal import Journal


def payload(step, size=10_000):
    return np.random.default_rng(step).bytes(size)


def write_steps(folder, steps, size=10_000):
    with closing(Journal(folder)) as opened:
        for step in steps:
            opened.save("job", step, [payload(step, size)], hurry=True)


def damage(folder, content):
    data = bytearray((folder / "data.mdb").read_bytes())
    data[data.index(content) + len(content) // 2] ^= 1
    (folder / "data.mdb").write_bytes(data)


def test_snapshots_and_records_outlast_the_process_and_keep_apart(tmp_path):
    table = np.arange(12.0).reshape(3, 4)
    with closing(Journal(tmp_path)) as first:
        first.save("a", 255, [b"old"], hurry=True)
        first.save("a", 256, [b"", table, memoryview(b"xy"), np.empty((0, 3))])
        first.save("ab", 1, [b"other"])
        first.put("job", "a", [b"description"])
        first.put("job", "gone", [b""])
        first.put("jobs", "é", [])
        first.delete("job", "gone")
    with closing(Journal(tmp_path)) as second:
        assert second.newest("a") == (256, [b"", table.tobytes(), b"xy", b""])
        assert second.records("job") == {"a": [b"description"]}
        assert second.records("jobs") == {"é": []}
        second.discard("a")
        assert second.newest("a") is None
        assert second.newest("ab") == (1, [b"other"])


def test_calls_take_effect_in_order(tmp_path):
    with closing(Journal(tmp_path)) as opened:
        for step in range(20):
            opened.save("other", step, [b""])
            opened.save("job", 100, [b"stale"])
            opened.discard("job")
            opened.save("job", step, [b"fresh"])
            assert opened.newest("job") == (step, [b"fresh"])


def test_saving_never_waits_for_the_writer_and_the_newest_wins(tmp_path):
    durable, go_on = queue.Queue(), threading.Event()

    def hold_the_writer(job, step):
        durable.put(step)
        go_on.wait(30)

    with closing(Journal(tmp_path, on_durable=hold_the_writer)) as opened:
        opened.save("job", 0, [b""])
        assert durable.get(timeout=30) == 0
        for step in range(1, 1001):
            opened.save("job", step, [b""])
        go_on.set()
        assert durable.get(timeout=30) == 1000


def test_a_hurried_save_cuts_the_rest_short(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "LEAST_REST_S", 3600)
    durable = queue.Queue()
    with closing(Journal(tmp_path, on_durable=lambda job, step: durable.put(step))) as opened:
        for step in range(3):
            opened.save("job", step, [b""], hurry=True)
            assert durable.get(timeout=30) == step


def test_the_map_grows_and_old_snapshots_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "FIRST_MAP_BYTES", 1 << 16)
    write_steps(tmp_path, range(40), size=300_000)
    assert (tmp_path / "data.mdb").stat().st_size < 10 * 300_000
    with closing(Journal(tmp_path)) as opened:
        assert opened.newest("job") == (39, [payload(39, 300_000)])


def test_a_damaged_snapshot_gives_way_to_the_one_before_which_then_stays(tmp_path):
    write_steps(tmp_path, [1, 2, 3])
    damage(tmp_path, payload(3))
    notices = []
    with closing(Journal(tmp_path, on_notice=notices.append)) as opened:
        assert opened.newest("job") == (2, [payload(2)])
    assert len(notices) == 1
    assert "step 3" in notices[0]

    write_steps(tmp_path, [4])
    damage(tmp_path, payload(4))
    with closing(Journal(tmp_path)) as opened:
        assert opened.newest("job") == (2, [payload(2)])


def test_a_damaged_record_is_left_out(tmp_path):
    with closing(Journal(tmp_path)) as opened:
        opened.put("end", "a", [payload(1)])
        opened.put("end", "b", [payload(2)])
    damage(tmp_path, payload(1))
    notices = []
    with closing(Journal(tmp_path, on_notice=notices.append)) as opened:
        assert opened.records("end") == {"b": [payload(2)]}
    assert len(notices) == 1


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.95])
def test_a_truncated_journal_is_set_aside(tmp_path, share):
    write_steps(tmp_path, [1, 2], size=100_000)
    data = (tmp_path / "data.mdb").read_bytes()
    cut = data[: int(share * len(data))]
    (tmp_path / "data.mdb").write_bytes(cut)
    notices = []
    with closing(Journal(tmp_path, on_notice=notices.append)) as opened:
        assert opened.newest("job") is None
        opened.save("job", 1, [b"again"])
        assert opened.newest("job") == (1, [b"again"])
    (aside,) = tmp_path.glob("damaged-*")
    assert aside.read_bytes() == cut
    assert str(aside) in notices[0]


def test_another_format_is_refused_and_left_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(journal, "FORMAT", 2)
        write_steps(tmp_path, [1])
    with closing(Journal(tmp_path)) as opened, pytest.raises(InputError, match="format 2"):
        opened.newest("job")
    with lmdb.open(str(tmp_path), lock=False) as env:
        assert env.stat()["entries"] == 1


def test_a_failed_write_is_reported_and_keeps_the_last_snapshot(tmp_path):
    errors = queue.Queue()
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(Journal(tmp_path, on_error=errors.put)) as opened:
        opened.save("job", 1, [b"small"], hurry=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, limits[1]))
        try:
            opened.save("job", 2, [bytes(5 << 20)])
            error = errors.get(timeout=30)
            with pytest.raises(KmrtError, match="disk full"):
                opened.put("job", "large", [bytes(5 << 20)]).result()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        opened.put("end", "job", [b"failed"]).result()
    assert str(tmp_path) in str(error)
    with closing(Journal(tmp_path)) as opened:
        assert opened.newest("job") == (1, [b"small"])


def test_a_folder_that_cannot_be_made_is_one_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(KmrtError, match="cannot open the journal"):
        Journal(tmp_path / "file" / "journal")


def test_removal_leaves_nothing(tmp_path):
    opened = Journal(tmp_path / "journal")
    opened.save("job", 1, [b""])
    opened.close(remove=True)
    opened.close()
    assert list(tmp_path.iterdir()) == []


WRITER = """
import itertools, pathlib, sys
from kmrt.journal import Journal
journal = Journal(pathlib.Path(sys.argv[1]), on_durable=lambda job, step: print(step, flush=True))
for step in itertools.count(int(sys.argv[2])):
    journal.save("job", step, [str(step).encode() * (step * 7919 % 50_000)])
    journal.records("none")  # waits for the write
"""


def test_a_writer_keeps_others_out_and_its_death_loses_nothing_durable(tmp_path):
    step = 0
    for delay_s in (0, 0.003, 0.02):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path, str(step + 1)], stdout=subprocess.PIPE
        ) as writer:
            try:
                told = [writer.stdout.readline() for _ in range(5)]
                with pytest.raises(InputError, match="another run is using"):
                    Journal(tmp_path)
                time.sleep(delay_s)  # moves the kill about within a write
            finally:
                writer.kill()
            told += writer.stdout.readlines()
        with closing(Journal(tmp_path, on_notice=pytest.fail)) as opened:
            step, frames = opened.newest("job")
        assert step >= int(told[-1])
        assert frames == [str(step).encode() * (step * 7919 % 50_000)]
