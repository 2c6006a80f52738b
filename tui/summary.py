"""The top of the screen: how the job stands."""

from rich.text import Text
from textual.strip import Strip

from kmrt import events
from kmrt.tui import forecast, palette, words
from kmrt.tui.panel import Frame, Panel, bar, strip
from kmrt.tui.story import Tone, is_failure, state_sign, tell
from kmrt.tui.view import JobState

QUIET_LIMIT_S = 3.0  # six missed statuses
LEFT_OUT_COLUMNS = 40  # the timeline has the whole account
ALERT_S = 8.0
ROOMY_COLUMNS = 130


def headline(frame: Frame) -> tuple[str, Tone, str]:
    """The state in a word, its tone, and what goes with it."""
    view, job = frame.view, frame.view.job
    if lost := view.master_lost:
        return "◆ MASTER LOST", "bad", f"looking for another for {words.duration(frame.now - lost.time)}"
    if view.preparing and job is None:
        return f"▶ {view.preparing.upper()}", "calm", words.count(view.rows_handled, "row") if view.rows_handled else ""
    if view.master is None and job is None:
        return "… CONNECTING", "warning", "no master has answered yet"
    if job and job.finished:
        sign, tone = state_sign(job.finished.outcome)
        after = f"after {words.count(job.latest.iteration, 'iteration')}" if job.latest else ""
        return f"{sign} {job.finished.outcome.upper()}", tone, job.finished.reason or after
    if frame.quiet_s > QUIET_LIMIT_S:
        return "? NO NEWS", "warning", f"nothing heard for {words.duration(frame.quiet_s)}"
    if job is None:
        return "· IDLE", "calm", "no job is running"
    if (listed := view.listed) and listed.state != "running" and job.phase != "writing":
        sign, tone = state_sign(listed.state)
        return f"{sign} {listed.state.upper()}", tone, listed.reason
    if view.status and not view.workers:
        return "! WAITING", "warning", "no worker is left; the job goes on when one joins"
    set_aside = view.status and view.status.job != job.started.job and view.status.time > job.started.time
    if set_aside and job.phase != "writing":
        return "… WAITING", "calm", "for the job's client, or for its turn"
    detail = ""
    if start := job.seeding:
        detail = words.centres(start.centres, start.k)
    elif (latest := job.latest) and job.phase != "seeding":
        run = f"run {latest.run} of {latest.runs}, " if latest.runs > 1 else ""
        detail = f"k = {latest.k}, " * bool(latest.k) + f"{run}iteration {latest.iteration:,}"
    if moment := job.moment:
        detail = f"t = {moment.t:.6g}"
    return f"▶ {job.phase.upper()}", "calm", detail


def _progress(frame: Frame) -> tuple[float, str] | None:
    job, status = frame.view.job, frame.view.status
    if job is None:
        return None
    if job.finished:
        return (1.0, "") if job.finished.outcome == "done" else None
    if frame.view.listed and frame.view.listed.computed:
        return None
    if job.moment:
        return job.moment.moment / job.moment.moments, "of the moments"
    if job.seeding:
        return min(job.seeding.done, 0.99), "of the start"
    if job.phase == "iterating" and job.curve:
        return min(forecast.progress(job), 0.99), "converged"
    if job.phase == "writing":
        return frame.view.rows_handled / max(1, job.started.n_rows), "written"
    # With no row done there may be no pass under way: the master computes between passes.
    return (status.rows_done / max(1, job.started.n_rows), "of this pass") if status and status.rows_done else None


def _is_set_aside(frame: Frame) -> bool:
    return bool(frame.view.listed and frame.view.listed.state != "running")


def _left(frame: Frame, job: JobState) -> str:
    if job.finished or (frame.view.listed and frame.view.listed.computed):
        return "-"
    outlook = forecast.forecast(job)
    stalled = frame.view.master_lost or (frame.view.status and not frame.view.workers)
    if outlook is None or stalled or _is_set_aside(frame) or job.phase != "iterating":
        return "unknown"
    if outlook.range_s is None:
        return f"up to {words.roughly(outlook.limit_s)}"
    soon, late = map(words.roughly, outlook.range_s)
    return f"about {late}" if soon == late else f"{soon} to {late}"


def _snapshot(job: JobState) -> str:
    if job.snapshot is None:
        return "none"
    if not (job.snapshot.iteration or job.latest):
        return "before 1"
    behind = max(0, (job.latest.iteration if job.latest else 0) - job.snapshot.iteration)
    return f"{job.snapshot.iteration:,} ({behind:,} behind)"


def _nearest_goal(latest: events.Iteration) -> tuple[str, str]:
    if forecast.gain_gap(latest) < forecast.movement_gap(latest):
        return "gain in inertia", f"{words.number(latest.gain)} (goal {words.number(latest.gain_goal)})"
    return "rows that moved", f"{latest.changed:,} (goal {latest.changed_goal:,})"


def figures(frame: Frame, roomy: bool) -> list[tuple[str, str]]:
    view, job, status = frame.view, frame.view.job, frame.view.status
    tiles = []
    if job:
        pace_s = forecast.pace_s(job)
        speed = sum(worker.rows_per_s for worker in view.workers)
        if pace_s and (job.phase == "iterating" or job.finished):
            speed = job.started.n_rows / pace_s  # unlike the workers' own speeds, this counts the waits between passes
        listed = view.listed
        until = (listed and (listed.computed or listed.ended)) or (job.finished.time if job.finished else frame.now)
        is_still = view.master_lost or (_is_set_aside(frame) and not job.finished)
        tiles = [
            ("elapsed", words.duration(until - min(job.started.time, (listed and listed.started) or until))),
            ("left", _left(frame, job)),
            ("rows/s", words.number(speed) if speed and not is_still else "-"),
            ("saved iteration", _snapshot(job)),
        ]
        if roomy and (latest := job.latest):
            tiles += [
                ("an iteration takes", words.brief(pace_s) if pace_s else "-"),
                _nearest_goal(latest),
                ("sent a pass", words.size(latest.bytes_per_pass) if latest.bytes_per_pass else "-"),
            ]
    hidden = {job and job.started.job, *(one.job for one in (status.jobs if status else []) if one.state == "ready")}
    queued = [entry for entry in status.queued if entry[0] not in hidden] if status else []
    names = f": {', '.join(words.plain(title) for _, title in queued[:3])}" if roomy and queued else ""
    leader = "none" if view.master_lost or view.master is None else words.address(view.master)
    down = sum(one.state == "down" for one in status.masters) if status else 0
    return [*tiles, (f"master ({down} down)" if down else "master", leader), ("queued", f"{len(queued):,}{names}"[:40])]


def _alert(frame: Frame) -> Text:
    """Return the newest failure while it is news, or else the newest notice, or else the columns left out."""
    news = [event for event in frame.view.happenings if frame.now - event.time < ALERT_S]
    began = frame.view.job.started.time if frame.view.job else 0.0
    notices = [event for event in news if isinstance(event, events.Notice) and event.time >= began]
    alerts = [*notices, *filter(is_failure, news)]
    if entry := tell(alerts[-1]) if alerts else None:
        return Text.assemble((f" {entry.sign} {entry.text} ", f"bold reverse {palette.TONES[entry.tone]}"))
    left_out = Text(frame.view.left_out and f"left out {words.plain(frame.view.left_out)}", palette.AMBER)
    left_out.truncate(LEFT_OUT_COLUMNS, overflow="ellipsis")
    return left_out


class Summary(Panel):
    _lines: tuple[Text, ...] = ()

    def draw(self) -> None:
        self._lines = (self._heading(), self._state(), *self._figures())
        self.refresh()

    def render_line(self, y: int) -> Strip:
        return strip(self, self._lines[y] if y < len(self._lines) else Text())

    def _heading(self) -> Text:
        aside, note = _alert(self.frame), words.plain(self.frame.note)
        aside.truncate(max(1, self.size.width * 3 // 4 - len(note)), overflow="ellipsis")
        aside.append(note and f"  {note}", palette.AMBER)
        room = self.size.width - aside.cell_len - 1
        heading = Text.assemble(("kmrt  ", f"bold {palette.BLUE}"))
        if job := self.frame.view.job:
            shape = f"  {words.count(job.started.n_rows, 'row')}, {words.count(job.started.n_columns, 'column')}"
            spare = room - heading.cell_len
            heading.append(words.elide(words.plain(job.started.title), max(spare - len(shape), min(spare, 24))), "bold")
            heading.append(shape * (heading.cell_len + len(shape) <= room), palette.MUTED)
        heading.truncate(room, pad=True)
        return Text.assemble(heading, " ", aside)

    def _state(self) -> Text:
        word, tone, detail = headline(self.frame)
        colour = palette.TONES[tone]
        line = Text.assemble((f" {words.plain(word)} ", f"bold reverse {colour}"), f" {words.plain(detail):<14} ")
        if progress := _progress(self.frame):
            share, meaning = progress
            figure = Text.assemble((f" {min(share, 1):4.0%}", "bold"), (meaning and f" {meaning}", palette.MUTED))
            if (room := self.size.width - line.cell_len - figure.cell_len) > 4:
                return Text.assemble(line, bar(share, room, colour), figure)
        return line

    def _figures(self) -> tuple[Text, Text]:
        tiles = figures(self.frame, self.size.width >= ROOMY_COLUMNS)
        # Widths come in steps, so that the tiles hold still while their figures change.
        widths = [max(len(label), 14 if label == "left" else -(-len(value) // 4) * 4) + 1 for label, value in tiles]
        spare = min(12, max(0, self.size.width - sum(widths)) // (len(tiles) - 1))
        labels, values = Text(), Text()
        for (label, value), width in zip(tiles, widths, strict=True):
            labels.append(label.ljust(width + spare), palette.MUTED)
            values.append(value.ljust(width + spare), "bold")
        labels.rstrip()
        values.rstrip()
        return labels, values
