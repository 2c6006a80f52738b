import functools
import math

import msgspec
import pytest

from kmrt import events
from kmrt.errors import InputError
from kmrt.tui import replay
from kmrt.tui.app import Dashboard
from tests.tui.screen import text, until
from tests.tui.stories import MASTERS, START, iteration, story, worker

PANELS = ["Clusters", "Inertia", "Shift", "Sizes", "Workers", "Timeline"]


def fed(stream, **options):
    app = Dashboard(live=False, **options)
    for event in stream:
        app.feed(event)
    return app


@pytest.mark.parametrize(("size", "n_workers"), [((80, 24), 1), ((80, 24), 200), ((200, 50), 1), ((200, 50), 200)])
async def test_everything_is_on_one_screen(size, n_workers):
    app = fed(story(n_workers))
    async with app.run_test(size=size):
        job = ["ITERATING", "iteration 30", "30 s", "s to ", "5M", "29 (1 behind)", "node2:5555", "q Leave"]
        trouble = ["199 up", "✖ lost     node0-4000", "▼ slow     node2-4002"] if n_workers > 1 else ["1 up", "100%"]
        await until(app, *PANELS, *job, *trouble, "403 MB", "0.1 s", "◆ master node1:5555 lost", "goal", "◉")


async def test_keys_zoom_scroll_help_and_ask_before_cancelling():
    cancelled = []
    app = fed(story(200), cancel=cancelled.append)
    async with app.run_test(size=(80, 24)) as pilot:
        await until(app, "c Cancel job")
        await pilot.press("5", "end")
        assert "Inertia" not in await until(app, "node199-4199", "ITERATING")
        await pilot.press("5", "question_mark")
        await until(app, "Help", "asks first")
        await pilot.press("escape", "c")
        await until(app, "Cancel this job?")
        await pilot.press("enter", "c")
        await until(app, "Cancel this job?")
        assert cancelled == []
        await pilot.press("y")
        await app.workers.wait_for_complete()
        await pilot.press("q")
    assert (cancelled, app.failure) == (["j"], None)


async def test_names_stay_text():
    name = "[/x][red]\x1b[2J"
    stream = [
        events.JobStarted(name, 10, 2, time=START, job="j"),
        events.Notice(name, time=START),
        events.Phase(name, time=START, job="j"),
        events.Status(name, [worker(1, worker=name, host=name, device=name)], [("q", name)], time=START, job="j"),
    ]
    app = fed(stream, cancel=print)
    async with app.run_test(size=(200, 50)) as pilot:
        screen = await until(app, "1 up", "running", "queued", "busy")
        assert screen.count("[/x][red]\\x1b[2J") >= 8
        await pilot.press("c")
        assert "\x1b" not in screen + await until(app, "Cancel this job?", "│ [/x][red]\\x1b[2J  ")


async def test_trouble_is_told_in_words():
    app = Dashboard()
    async with app.run_test(size=(80, 24)):
        await until(app, "CONNECTING")
        for event, wanted in [
            (events.Status(MASTERS[0], [], [], time=START), "IDLE"),
            (events.JobStarted("job", 10, 2, time=START, job="j"), "no worker is left"),
            (events.MasterLost(MASTERS[0], time=START), "MASTER LOST"),
            (events.MasterChanged(MASTERS[1], time=START), "node2:5555 leads"),
            (events.Finished("failed", "the disk is full", time=START, job="j"), "FAILED  the disk is full"),
        ]:
            app.feed(event)
            await until(app, wanted)


async def test_a_standing_cluster_shows_its_queue_and_follows_the_turns():
    def status(running, time, *jobs):
        workers = [worker(0, state="draining", held_bytes=5e6), worker(1)]
        masters = [events.MasterStatus(MASTERS[0], "active"), events.MasterStatus(MASTERS[1], "down")]
        return events.Status(MASTERS[0], workers, [], jobs=list(jobs), masters=masters, time=START + time, job=running)

    long = functools.partial(events.JobStatus, "j", "long", submitter="[b]ann\x1b", started=START)
    short = functools.partial(events.JobStatus, "s", "[red]short", started=START + 8)
    app = fed([events.JobStarted("long", 10, 2, time=START, job="j"), iteration(7)])
    async with app.run_test(size=(120, 30)):
        app.feed(events.JobStarted("[red]short", 10, 2, time=START + 8, job="s"))
        app.feed(status("s", 9, long("paused", "job s has its turn", copies=1), short("running", copies=2)))
        listed = ["kmrt  [red]short", "‖ paused", "[b]ann\\x1b", "1 copy  job s has its turn", "2 copies"]
        await until(app, *listed, "→ draining", "5 MB", "master (1 down)")
        app.feed(events.Finished("done", time=START + 10, job="s"))
        app.feed(status("j", 11, long("running"), short("done", ended=START + 10)))
        await until(app, "kmrt  long", "iteration 7", "✔ done", "2.0 s")
        app.feed(events.JobWaiting("waiting", "no worker holds its rows", time=START + 12, job="j"))
        app.feed(status(None, 12, long("waiting", "no worker holds its rows", copies=0)))
        await until(app, "! WAITING  no worker holds its rows")


async def test_odd_figures_and_tiny_screens_are_drawn():
    app = fed([events.JobStarted("job", 1, 1, job="j"), events.Picture([(1.0, 1.0)] * 3, job="j")])
    odd = [(5.0, 0.0), (5.0, 0.0), (math.inf, math.nan), (1e308, 1e-320), (0.0, math.inf)]
    async with app.run_test(size=(80, 24)) as pilot:
        for number, (inertia, shift) in enumerate(odd, 1):
            figures = {"inertia": inertia, "shift": shift, "shift_goal": 0.0, "sizes": [0], "centroids": [(1e300, 1)]}
            app.feed(iteration(number, **figures))
            app.feed(events.Notice(f"notice {number}", time=START + number))
            await until(app, f"notice {number}")
        for size in [(30, 16), (10, 5), (160, 15), (80, 24)]:
            await pilot.resize_terminal(*size)
        await until(app, "iteration 5")


async def test_a_replay_pauses_skips_a_torn_line_and_follows_a_growing_file(tmp_path):
    path = tmp_path / "events.jsonl"
    lines = msgspec.json.Encoder().encode_lines
    ending = lines([events.Finished("done", time=START + 31, job="j")])
    path.write_bytes(lines(story(3)) + b'{"event": "iter\n' + ending[:20])
    app = replay.dashboard(path, speed=1)
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.press("f")
        await until(app, "replay at 2x")
        await pilot.press("space")
        assert "iteration 30" not in await until(app, "replay: paused")
        await pilot.press("e")
        await until(app, "iteration 30", "skipped line")
        assert "DONE" not in text(app)
        with path.open("ab") as file:
            file.write(ending[20:].rstrip())
        await until(app, "✔ DONE")


@pytest.mark.parametrize("content", [b"x,y\n1,2\n", b"\x93NUMPY\xff\xfe", b'{"event": "party"}\n'])
def test_a_file_of_something_else_is_refused(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="other, line 1: not an event"):
        replay.dashboard(tmp_path / "other", speed=1)
