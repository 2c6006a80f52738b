"""A job's own journal, after the program has changed or the job has failed."""

from typing import ClassVar

import msgspec
import pytest

from kmrt import events
from kmrt.data.arrays import ArraySource
from kmrt.errors import InputError
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from kmrt.nodes.protocol.fingerprint import take_fingerprint
from tests.nodes import toys
from tests.nodes.toys import Stir, interrupt, of_kind, run_and_check, table


def release(*fields, version=1, **methods):
    """Return Churn as another release would define it."""
    namespace = {"version": version, **methods}
    return msgspec.defstruct("Churn", fields, bases=(toys.Churn,), module=__name__, namespace=namespace, kw_only=True)


@pytest.fixture
def placement(tmp_path):
    """Its journal holds all five iterations of a job."""
    placement = Placement(journal=tmp_path / "journal")
    with pytest.raises(KeyboardInterrupt):
        run_job(release()(), ArraySource(table()), placement, on_result=interrupt)
    return placement


NEWER = {
    "a field with a default": lambda: release(("effort", str, "normal"))(),
    "a higher version": lambda: release(version=2, upgrade=lambda _, version, state: state)(),
    "other blocks": lambda: release(block_rows=lambda *_: 64)(),
}


@pytest.mark.parametrize("change", NEWER)
def test_a_newer_release_resumes_but_not_on_other_values(placement, change):
    with pytest.raises(InputError, match="unfinished job: the input's values have changed"):
        run_job(NEWER[change](), ArraySource(table() + (table() > 98)), placement)
    seen = []
    run_job(NEWER[change](), ArraySource(table()), placement, on_event=seen.append)
    assert [event.iteration for event in of_kind(events.Resumed | events.Iteration, seen)] == [5]
    assert not placement.journal.exists()


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        (
            lambda: release(("effort", str, "normal"))(effort="quick"),
            "job: effort was 'normal' and is now 'quick'. Run",
        ),
        (lambda: release(version=2)(), "was version 1, which version 2 cannot resume"),
        (lambda: release(version=0)(), "was Churn version 1 and is now Churn version 0"),
        (lambda: release(version=2, upgrade=lambda _, version, state: state | {"x": 1})(), "unknown field `x`"),
        (lambda: toys.Churn(), "module was tests.nodes.test_upgrades and is now tests.nodes.toys"),
    ],
)
def test_any_other_change_is_refused_and_the_snapshot_stays(placement, program, complaint):
    with pytest.raises(InputError, match=complaint):
        run_and_check(program(), placement)
    assert of_kind(events.Resumed, run_and_check(release()(), placement))[0].iteration == 5


@pytest.mark.parametrize("block_rows", [128, 192, 320])
def test_blocks_whose_size_was_not_recorded_are_recognised(block_rows):
    source = ArraySource(table(600))
    old = msgspec.structs.replace(take_fingerprint(toys.Churn(rows_a_block=block_rows), source), block_rows=0)
    assert old.describes(source, 10)
    assert not old.describes(ArraySource(table(600)[::-1]), 10)


class Picky(toys.Churn, frozen=True):
    """It refuses its input when it reaches an iteration."""

    refuses_at: ClassVar[int] = 0

    def run(self, shape, state, report):
        while state.iteration <= self.refuses_at:
            yield Stir(table()[0])
            yield Stir(table()[0])
            if state.iteration == self.refuses_at:
                raise InputError("a bad cell")
            state.iteration += 1


@pytest.mark.parametrize("iteration", [0, 1])
def test_bad_input_keeps_its_snapshot_which_blocks_other_jobs_only_if_it_holds_an_iteration(
    tmp_path, monkeypatch, iteration
):
    placement, seen = Placement(journal=tmp_path / "journal"), []
    monkeypatch.setattr(Picky, "refuses_at", iteration)
    for _ in range(2):
        with pytest.raises(InputError, match="a bad cell"):
            run_job(Picky(), ArraySource(table()), placement, on_event=seen.append)
    assert [event.iteration for event in of_kind(events.Resumed, seen)] == [iteration]
    if iteration:
        with pytest.raises(InputError, match="unfinished job"):
            run_and_check(toys.Churn(), placement)
    else:
        run_and_check(toys.Churn(), placement)
        assert not placement.journal.exists()
