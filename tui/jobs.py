"""The table of a standing cluster's jobs: the queue, and then the last ones that ended."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from kmrt.events import JobStatus
from kmrt.tui import palette, words
from kmrt.tui.panel import ListPanel, fit, title
from kmrt.tui.story import JOB_STATES, state_sign

SUBMITTER_COLUMNS = 100  # a narrower screen leaves out the submitter
TITLE_COLUMNS = 40


class Jobs(ListPanel):
    _rows: Sequence[JobStatus] = ()
    _title_width = _submitter_width = 0
    _now = 0.0

    def subject(self) -> object:
        status = self.frame.view.status
        return status and (status.jobs, status.time), self.frame.view.master_lost

    def draw(self) -> None:
        status = self.frame.view.status
        self._rows = sorted(status.jobs if status else [], key=lambda job: job.state != "running")
        self._now = status.time if status else 0.0
        longest = max([0, *(len(words.plain(job.title)) for job in self._rows)])
        self._title_width = min(longest, TITLE_COLUMNS, self.size.width // 4)
        longest = max([0, *(len(words.plain(job.submitter)) for job in self._rows)])
        self._submitter_width = min(longest, 20) * (self.size.width >= SUBMITTER_COLUMNS)
        tally = Counter(job.state for job in self._rows)
        counts = [f"{tally[state]} {state}" for state in JOB_STATES if tally[state]]
        stale = ["as last heard"] * bool(self.frame.view.master_lost)
        self.entitle(title("⁷Jobs", [*(counts or ["none to do"]), *stale]))
        self.set_length(len(self._rows))

    def line(self, y: int) -> Text:
        if (index := y + self.scroll_offset.y) >= len(self._rows):
            return Text()
        job = self._rows[index]
        sign, tone = state_sign(job.state)
        names = [fit(words.plain(job.job), 12), fit(words.plain(job.title), self._title_width)]
        names += [fit(words.plain(job.submitter), self._submitter_width)] * bool(self._submitter_width)
        copies = {None: "", 0: "", 1: "1 copy  "}.get(job.copies, f"{job.copies} copies  ")
        return Text.assemble(
            (fit(f"{sign} {words.plain(job.state)}", 12), palette.TONES[tone]),
            "  ".join(names),
            f"{words.job_time(job, self._now):>11}  ",
            (copies, palette.AMBER if job.copies == 1 else palette.GREEN),
            (words.plain(job.reason), palette.MUTED),
        )
