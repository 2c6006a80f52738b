"""Workers whose input goes away for a while."""

import numpy as np
import pytest

from kmrt import events
from kmrt.data import outages
from kmrt.data.inputs import open_inputs
from kmrt.errors import OutageError
from kmrt.nodes.deploy.environment import open_shared_input
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.protocol.fingerprint import shape_of, take_fingerprint
from kmrt.nodes.protocol.records import Job
from kmrt.nodes.worker import block_cache, spill
from tests.nodes.toys import NO_CACHE_BYTES, Churn, at_iteration, of_kind, run_and_check, table
from tests.outages import on_notice


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in" / "rows.npy", table())
    return tmp_path / "in"


@pytest.mark.parametrize("workers", [0, 1])
def test_a_job_outlasts_an_outage_in_mid_pass_and_spools_nothing(folder, monkeypatch, workers):
    monkeypatch.setattr(spill, "Spool", pytest.fail)
    source, away = open_inputs([str(folder)]), folder.with_name("away")
    placement = Placement(workers=workers, threads=2, memory_bytes=(1 + workers) * NO_CACHE_BYTES, pace_s=0.02)
    with on_notice(lambda: away.rename(folder)) as notices:
        react = at_iteration(1, lambda _: folder.rename(away))
        seen = run_and_check(Churn(rounds=20), placement, source=source, react=react)
    assert notices and not of_kind(events.WorkerLost, seen)


def test_an_outage_that_lasts_in_mid_pass_reaches_the_caller_as_one(folder, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_S", 0)
    source, react = open_inputs([str(folder)]), at_iteration(1, lambda _: folder.rename(folder.with_name("away")))
    with pytest.raises(OutageError, match="same command"):
        run_and_check(
            Churn(rounds=200), Placement(memory_bytes=NO_CACHE_BYTES, pace_s=0.02), source=source, react=react
        )


@pytest.mark.parametrize("gone_from_the_start", [False, True])
def test_a_worker_asks_for_rows_during_an_outage_and_reads_its_own_afterwards(
    folder, monkeypatch, caplog, gone_from_the_start
):
    monkeypatch.setattr(block_cache, "FIRST_RETRY_S", 0)
    source, away = open_inputs([str(folder)]), folder.with_name("away")
    known = {"shape": shape_of(source), "recipe": source.recipe(), "fingerprint": take_fingerprint(Churn(), source)}
    job = Job(id="job", title="", program_name="", program=None, block_rows=10, **known)
    cache = block_cache.BlockCache(job, lambda job: open_shared_input(job, 1, 1), lambda job: "cpu", pytest.fail)
    if gone_from_the_start:
        folder.rename(away)
    cache.prepare(1, 0, last_pass=False)
    if not gone_from_the_start:
        folder.rename(away)
        with pytest.raises(block_cache.RowsElsewhereError):
            cache.take(0, None).load()
    assert cache.take(0, None) is None and not caplog.messages
    away.rename(folder)
    cache.prepare(1, 0, last_pass=False)
    assert np.array_equal(cache.take(0, None).load().values, table()[:10])
