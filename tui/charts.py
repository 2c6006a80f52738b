"""The plots: convergence, cluster sizes, and the picture of the data."""

import math
from collections.abc import Sequence

import numpy as np
from textual_hires_canvas import Canvas, TextAlign
from textual_plot import NumericAxisFormatter

from kmrt import events
from kmrt.rows import Array
from kmrt.tui import palette, words
from kmrt.tui.panel import Panel, title
from kmrt.tui.plane import bounds, nearest
from kmrt.tui.story import tell
from kmrt.tui.view import JobState, failures

EIGHTHS = " ▁▂▃▄▅▆▇█"
ROOMY_COLUMNS = 40


def _scale(values: Array | float, low: float, high: float, start: float, stop: float) -> Array:
    return np.asarray(start + (values - low) / ((high - low) or 1.0) * (stop - start))


def _ticks(low: float, high: float, most: int) -> list[float]:
    if high - low <= 1e-9 * abs(high):
        return [low]
    ticks = [tick for tick in NumericAxisFormatter().get_ticks(low, high) if low <= tick <= high]
    return ticks[:: math.ceil(len(ticks) / max(1, most)) or 1]


class Chart(Panel, Canvas, can_focus=True):
    heading = ""
    needs_iterations = True

    def draw(self) -> None:
        with self.batch_refresh():
            self.reset(self.size)
            job = self.frame.view.job
            details = self.plot(job) if job and (job.latest or not self.needs_iterations) else None
            if details is None:
                self.label(self.size.width // 2, self.size.height // 2, self.excuse(job), TextAlign.CENTER)
        self.entitle(title(self.heading, details or ()))

    def subject(self) -> object:
        job = self.frame.view.job
        return job and (job.latest, job.picture, job.finished)

    def plot(self, job: JobState) -> Sequence[str] | None:
        """Returns what to add to the title, or None if there is nothing to plot."""
        raise NotImplementedError

    def excuse(self, job: JobState | None) -> str:
        if job and job.latest:
            return "not sent"
        return "no iterations" if job and job.finished else "nothing yet"

    def label(self, x: int, y: int, text: str, align: TextAlign = TextAlign.LEFT, colour: str = palette.MUTED) -> None:
        left = {TextAlign.LEFT: x, TextAlign.CENTER: x - len(text) // 2, TextAlign.RIGHT: x - len(text) + 1}[align]
        left = max(0, min(left, self.size.width - len(text)))
        for offset, char in enumerate(text):
            self.set_pixel(left + offset, y, char, colour)


class Curve(Chart):
    """A figure by iteration, with a mark at each failure."""

    def subject(self) -> object:
        return super().subject(), self.frame.view.happenings

    def trace(self, job: JobState, values: Array, colour: str, log: bool, goal: float | None = None) -> None:
        steps = np.array([point.iteration for point in job.curve], float)
        known = np.isfinite(values)
        steps, values = steps[known], values[known]
        if not len(values):
            return
        low, high = min(values.min(), math.inf if goal is None else goal), values.max()
        floor = self.size.height - 1  # the row of the iterations' numbers
        labels = self._labels(low, high, log)
        left = 1 + max(map(len, labels.values()), default=0)
        first, last = steps[0], max(steps[-1], steps[0] + 9)

        def across(step: Array | float) -> Array:
            return _scale(step, first, last, left + 0.01, self.size.width - 0.01)

        def down(value: Array | float) -> Array:
            return _scale(value, low, high, floor - 0.01, 0.01)

        for value, text in labels.items():
            self.label(left - 2, int(down(value)), text, TextAlign.RIGHT)
        for tick in _ticks(first, last, (self.size.width - left) // 6):
            self.label(int(across(tick)), floor, f"{tick:.0f}", TextAlign.CENTER)
        marks = [(int(across(step)), entry.sign) for step, loss in failures(self.frame.view) if (entry := tell(loss))]
        for x, _ in marks:
            self.draw_line(x, 0, x, floor - 1, "┊", palette.RED)
        if goal is not None:
            self.label(left, int(down(goal)), "goal ".ljust(self.size.width - left, "╌"), colour=palette.GREEN)
        xs, ys = across(steps).tolist(), down(values).tolist()
        self.draw_hires_lines(list(zip(xs, ys, [*xs[1:], xs[-1]], [*ys[1:], ys[-1]], strict=True)), style=colour)
        for x, sign in marks:
            self.set_pixel(x, 0, sign, f"bold {palette.RED}")

    def _labels(self, low: float, high: float, log: bool) -> dict[float, str]:
        most = max(1, (self.size.height + 1) // 3)
        if log:
            powers = range(math.ceil(low), math.floor(high) + 1)[::-1]
            return {power: words.number(10.0**power) for power in powers[:: math.ceil(len(powers) / most) or 1]}
        ticks = _ticks(low, high, most) if most > 3 else sorted({low, high})
        for digits in range(3, 9):
            labels = {tick: words.number(tick, digits) for tick in ticks}
            if len(set(labels.values())) == len(ticks):
                break
        return labels


class Inertia(Curve):
    heading = "²Inertia"

    def plot(self, job: JobState) -> Sequence[str]:
        self.trace(job, np.array([point.inertia for point in job.curve]), palette.BLUE, log=False)
        inertia = job.curve[-1].inertia
        if self.size.width < ROOMY_COLUMNS:
            return [words.number(inertia)]
        return [f"{inertia:,.0f}" if 1e4 < inertia < 1e15 else f"{inertia:.6g}"]


class Shift(Curve):
    heading = "³Shift"

    def plot(self, job: JobState) -> Sequence[str]:
        latest = job.curve[-1]
        with np.errstate(divide="ignore"):
            powers = np.log10([point.shift for point in job.curve])
        self.trace(job, powers, palette.VIOLET, True, math.log10(latest.shift_goal) if latest.shift_goal > 0 else None)
        return [words.number(latest.shift), *["log scale"] * (self.size.width >= ROOMY_COLUMNS)]


class Sizes(Chart):
    heading = "⁴Sizes"

    def plot(self, job: JobState) -> Sequence[str] | None:
        sizes = job.recent[-1].sizes
        if not sizes:
            return None
        width, floor = self.size.width, self.size.height - 1
        n_bars = len(sizes) if 2 * len(sizes) <= width else width  # with gaps between them, or as one slope
        shown = np.array(sizes)[np.linspace(0, len(sizes) - 1, n_bars).round().astype(int)]
        pitch = width // len(shown)
        margin = (width - pitch * len(shown) + 1) // 2
        for place, size in enumerate(shown):
            eighths = math.ceil(8 * floor * size / max(1, sizes[0]))
            columns = range(margin + place * pitch, margin + (place + 1) * pitch - (pitch > 1))
            for level in range(floor):
                block = EIGHTHS[min(8, max(0, eighths - 8 * level))]
                self.set_pixels([(x, floor - 1 - level) for x in columns], block, palette.TEAL)
        roomy = width >= ROOMY_COLUMNS
        self.label(0, floor, f"largest {sizes[0]:,}" if roomy else words.number(sizes[0], 2))
        smallest = f"smallest {sizes[-1]:,}" if roomy else words.number(sizes[-1], 2)
        self.label(width - 1, floor, smallest, TextAlign.RIGHT)
        return ["rows in each cluster"] * roomy


class Scatter(Chart):
    heading = "¹Clusters"
    needs_iterations = False  # the rows can be shown before there are centroids
    _picture: events.Picture | None = None

    def subject(self) -> object:
        job = self.frame.view.job
        if not (job and job.picture and job.picture.points):
            return super().subject()
        if job.picture is not self._picture:
            self._picture, self._points = job.picture, np.array(job.picture.points)
            self._low, self._high = bounds(self._points)
        self._centroids = np.array(job.latest.centroids if job.latest else []).reshape(-1, 2)
        # This plot is the dearest, and late in a fit no centroid leaves its cell.
        return job.picture, self._centroid_cells()

    def _place(self, plane: Array) -> Array:
        x = _scale(plane[:, 0], self._low[0], self._high[0], 0.01, self.size.width - 0.01)
        y = _scale(plane[:, 1], self._low[1], self._high[1], self.size.height - 0.01, 0.01)
        return np.column_stack([x, y])

    def _centroid_cells(self) -> list[tuple[int, int]]:
        return [(int(x), int(y)) for x, y in self._place(np.nan_to_num(self._centroids).clip(self._low, self._high))]

    def plot(self, job: JobState) -> Sequence[str] | None:
        if not (job.picture and job.picture.points):
            return None
        # More dots than this would fill a small plot solid.
        points = self._points[:: math.ceil(len(self._points) / (3 * self.size.area or 1))]
        dots = self._place(points)
        # A cell has one colour, so all of its dots follow its first.
        _, firsts, cells = np.unique(np.floor(dots) @ (1, self.size.width), return_index=True, return_inverse=True)
        shades = nearest(points[firsts], self._centroids)[cells] % len(palette.CLUSTERS)
        for shade in np.unique(shades):
            self.set_hires_pixels(dots[shades == shade].tolist(), style=palette.CLUSTERS[shade])
        mark, style = ("•", palette.TEXT) if len(self._centroids) > self.size.area / 10 else ("◉", "bold #ffffff")
        self.set_pixels(self._centroid_cells(), mark, style)
        details = [*[f"{mark} centroids"] * bool(job.latest), f"{len(points):,} sample rows"]
        return details * (self.size.width >= ROOMY_COLUMNS)
