"""The bar, the plain lines and the dashboard stay true through a long start and a short fit."""

import math

import pytest

from kmrt import events
from kmrt.cli.progress import PlainLines
from kmrt.nodes.master.event_log import EventLog
from kmrt.tui import forecast
from kmrt.tui.history import History
from tests.tui.screen import until
from tests.tui.stories import MASTERS, START, iteration, worker
from tests.tui.test_app import fed
from tests.tui.test_view import STARTED, seen

STAMP = {"time": START + 1, "job": "j"}
PICTURE = events.Picture([(0.0, 0.0), (1.0, 2.0), (3.0, 1.0)], **STAMP)
BETWEEN_PASSES = events.Status(MASTERS[0], [worker(0)], [], step=15, rows_done=0, **STAMP)
SEEDING = [STARTED, PICTURE, events.Phase("seeding", **STAMP), BETWEEN_PASSES]


@pytest.mark.parametrize(
    ("more", "position"),
    [
        ([], ("seeding", None, "")),
        ([events.Seeding(300, 1000, 0.25, **STAMP)], ("seeding", 0.25, "300 of 1,000 centres, about 25% done")),
        ([events.Seeding(9, 9, 0.5, **STAMP)], ("seeding", 0.5, "improving 9 centres, about 50% done")),
        ([events.Seeding(9, 9, 0.5, **STAMP), events.Phase("labelling", **STAMP)], ("labelling", None, "")),
    ],
)
def test_progress_shows_the_start_and_no_pass_that_is_not_under_way(more, position):
    lines = PlainLines()
    for event in [*SEEDING, *more]:
        lines(event)
    assert lines.position() == position


async def test_the_dashboard_follows_a_start_that_is_the_result():
    app = fed([*SEEDING, events.Seeding(300, 1000, 0.25, **STAMP), events.Snapshot(0, 3, 0.0, **STAMP)])
    async with app.run_test(size=(200, 50)):
        screen = await until(app, "SEEDING", "300 of 1,000 centres", "25% of the start", "3 sample rows", "before 1")
        assert "of this pass" not in screen
        app.feed(events.Finished("done", **STAMP))
        await until(app, "DONE", "no iterations")


def test_histories_do_not_grow_with_the_start(tmp_path):
    history, log = History(), EventLog(one_job=True)
    for event in [STARTED, *(events.Seeding(count, 500, count / 500, **STAMP) for count in range(500))]:
        history(event)
        log.publish(event)
    history.save(tmp_path)
    assert len((tmp_path / "history.jsonl").read_text().splitlines()) == 1
    assert len(log._history[events.Seeding]) == 1


def test_the_forecast_follows_the_nearer_way_to_stop():
    def job(gain_goal):
        return seen(STARTED, *(iteration(n, gain=2.0**-n, gain_goal=gain_goal) for n in range(1, 6))).job

    assert forecast.gap(job(2.0**-8).latest) == pytest.approx(3 * math.log(2))
    assert forecast.forecast(job(2.0**-8)).range_s[0] == pytest.approx(3)
    assert forecast.progress(job(2.0**-4)) == 1
    assert forecast.gap(job(1e-30).latest) == forecast.gap(job(0.0).latest) > 5
