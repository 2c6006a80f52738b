"""A finished fit on one matplotlib figure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from kmrt.data.model import SavedModel
from kmrt.rows import Array
from kmrt.tui import forecast, words
from kmrt.tui.plane import bounds
from kmrt.tui.view import DashboardState, failures

COLOURS = np.array([f"C{index}" for index in range(10)])
NUMBERED_CLUSTERS = 30
MARKED_CLUSTERS = 256


def draw(model: SavedModel, history: DashboardState) -> Figure:
    info, job = model.info, history.job
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    axes = figure.subplot_mosaic("CS;CI;CM" if info.n_iter else "CS", width_ratios=(5, 4))
    ending = f"{'converged' if info.converged else 'stopped'} after {words.count(info.n_iter, 'iteration')}"
    ending = ending if info.n_iter else "found with quick effort"
    facts = (
        f"{words.count(info.n_rows, 'row')} in {words.count(info.k, 'cluster')}, {ending}, inertia {info.inertia:.6g}"
    )
    figure.suptitle(f"{words.plain(job.started.title)}\n{facts}" if job else facts, parse_math=False)
    _clusters(axes["C"], model, history)
    _sizes(axes["S"], np.array(info.sizes))
    if info.n_iter:
        _convergence(axes["I"], axes["M"], history)
    for each in axes.values():
        each.spines[["top", "right"]].set_visible(False)
    return figure


def _missing(axes: Axes, what: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, f"No {what} was saved with this model.", ha="center", color="grey", transform=axes.transAxes)


def _clusters(axes: Axes, model: SavedModel, history: DashboardState) -> None:
    job, labels = history.job, model.labels()
    if not (job and job.picture and job.picture.points) or labels is None:
        _missing(axes, "sample of the rows")
        return
    points, labels = np.array(job.picture.points), labels[job.picture.rows]
    axes.scatter(points[:, 0], points[:, 1], s=7, c=COLOURS[labels % len(COLOURS)], alpha=0.6, linewidths=0)
    # From the saved labels, so that the marks are those of the run that the fit kept.
    middles = {label: points[labels == label].mean(axis=0) for label in np.unique(labels[labels >= 0])}
    if model.info.k <= NUMBERED_CLUSTERS:
        for label, middle in middles.items():
            ring = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": COLOURS[label % len(COLOURS)], "lw": 1.5}
            axes.annotate(str(label), middle, ha="center", va="center", fontsize=8, bbox=ring)
    elif len(middles) <= MARKED_CLUSTERS:
        axes.scatter(
            [x for x, _ in middles.values()],
            [y for _, y in middles.values()],
            s=14,
            c="black",
            marker="+",
            linewidths=0.8,
        )
    low, high = bounds(points)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xticks=[], yticks=[])
    axes.set_title(f"{len(points):,} sample rows on a plane, by cluster", loc="left")


def _sizes(axes: Axes, sizes: Array) -> None:
    order = np.argsort(-sizes, kind="stable")
    if len(sizes) <= NUMBERED_CLUSTERS:
        axes.bar(order.astype(str), sizes[order], color=COLOURS[order % len(COLOURS)])
        axes.tick_params("x", labelsize=8)
    else:
        axes.stairs(sizes[order], fill=True)
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_title("Rows in each cluster, largest first", loc="left")


def _convergence(inertia: Axes, stopping: Axes, history: DashboardState) -> None:
    job = history.job
    if not (job and job.curve):
        _missing(inertia, "history")
        stopping.set_axis_off()
        return
    steps = [point.iteration for point in job.curve]
    inertia.plot(steps, [point.inertia for point in job.curve], ".-", markersize=3)
    inertia.set_title("Inertia by iteration", loc="left")
    last = job.curve[-1]
    name, values, goal = "Shift of the centroids", [point.shift for point in job.curve], last.shift_goal
    if forecast.gain_gap(last) < forecast.movement_gap(last):
        name, values, goal = "Gain in inertia", [point.gain for point in job.curve], last.gain_goal
    stopping.plot(steps, values, ".-", markersize=3, color="C4")
    if max(values) > 0:
        stopping.set_yscale("log", nonpositive="mask")
    if goal:
        stopping.axhline(goal, color="C2", linestyle="--", linewidth=1)
    stopping.set_title(f"{name} by iteration" + ", and its goal" * bool(goal), loc="left")
    marks = [step for step, _ in failures(history)]
    for axes in (inertia, stopping):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        lines = [axes.axvline(step, color="C3", linestyle=":") for step in marks]
    if lines:
        inertia.legend(lines[:1], ["a worker or master was lost"], frameon=False)
