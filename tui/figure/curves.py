"""The course of a fit by iteration, and the scores of a sweep by k."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter

from kmrt.data.model import ModelInfo
from kmrt.tui import forecast
from kmrt.tui.view import DashboardState, failures

SCORES = {"inertia": "Inertia", "calinski_harabasz": "Calinski-Harabasz score", "silhouette": "Silhouette of a sample"}


def draw_missing(axes: Axes, what: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, f"No {what} was saved with this model.", ha="center", color="grey", transform=axes.transAxes)


def draw_scores(panels: list[Axes], info: ModelInfo) -> None:
    ks = [score.k for score in info.sweep]
    for axes, (field, name) in zip(panels, SCORES.items(), strict=True):
        axes.plot(ks, np.array([getattr(score, field) for score in info.sweep], float), ".-")
        line = axes.axvline(info.k, color="C3" if info.suggested_k else "grey", linestyle="--", linewidth=1)
        axes.set(title=name, xlabel="Number of clusters, k")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    verdict = f"k = {info.k} is suggested" if info.suggested_k else f"No clear k; {info.k} is shown"
    panels[0].legend([line], [verdict], loc="upper right", edgecolor="none")


def draw_convergence(inertia: Axes, stopping: Axes, history: DashboardState) -> None:
    job = history.job
    if not (job and job.curve):
        draw_missing(inertia, "history")
        stopping.set_axis_off()
        return
    steps = [point.iteration for point in job.curve]
    inertia.plot(steps, [point.inertia for point in job.curve], ".-", markersize=3)
    inertia.set_title("Inertia")
    last = job.curve[-1]
    name, values, goal = "Shift of the centroids", [point.shift for point in job.curve], last.shift_goal
    if forecast.gain_gap(last) < forecast.movement_gap(last):
        name, values, goal = "Gain in inertia", [point.gain for point in job.curve], last.gain_goal
    stopping.plot(steps, values, ".-", markersize=3, color="C4")
    if max(values) > 0:
        stopping.set_yscale("log", nonpositive="mask")
        stopping.yaxis.set_major_formatter("{x:.0e}")
        stopping.yaxis.set_minor_formatter(NullFormatter())
    if goal:
        stopping.axhline(goal, color="C2", linestyle="--", linewidth=1)
    stopping.set_title(f"{name}" + ", and its goal" * bool(goal))
    marks = [step for step, _ in failures(history)]
    for axes in (inertia, stopping):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel("Iteration")
        lines = [axes.axvline(step, color="C3", linestyle=":") for step in marks]
    if lines:
        inertia.legend(lines[:1], ["a worker or master was lost"], frameon=False)
