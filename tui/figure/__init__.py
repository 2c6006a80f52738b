"""A finished result on one matplotlib figure.

`scatter` draws a sample of the rows, `profiles` what sets each cluster apart, and `curves` the fit's course and scores.
"""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from kmrt.data.model import SavedModel
from kmrt.data.results.traits import Clusters
from kmrt.errors import InputError
from kmrt.rows import Array
from kmrt.tui import words
from kmrt.tui.figure.curves import draw_convergence, draw_scores
from kmrt.tui.figure.profiles import draw_profiles, profile_inches
from kmrt.tui.figure.scatter import NUMBERED_CLUSTERS, choose_colours, draw_scatter, find_plane
from kmrt.tui.view import DashboardState

STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left"}


def _title(clusters: Clusters, history: DashboardState) -> str:
    info, job = clusters.info, history.job
    ending = f"{'converged' if info.converged else 'stopped'} after {words.count(info.n_iter, 'iteration')}"
    ending = ending if info.n_iter else "found with quick effort"
    facts = f"{words.count(info.n_rows, 'row')} in {words.count(info.k, 'cluster')}, {ending}"
    facts += f", inertia {info.inertia:.6g}"
    return f"{words.elide(words.plain(job.started.title), 100)}\n{facts}" if job else facts


def _draw_sizes(axes: Axes, sizes: Array, colours: Array) -> None:
    order = np.argsort(-sizes, kind="stable")
    if len(sizes) <= NUMBERED_CLUSTERS:
        axes.bar(order.astype(str), sizes[order], color=colours[order])
        axes.tick_params("x", labelsize=8 if len(sizes) <= 20 else 6, rotation=90 * (len(sizes) > 20))
    else:
        axes.stairs(sizes[order], fill=True)
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(title="Sizes", xlabel="Clusters, largest first", ylabel="Rows")


def draw(model: SavedModel, history: DashboardState, columns: Sequence[str] = (), only: str | None = None) -> Figure:
    """Draw every panel, or `only` one. Two `columns` are the axes of the rows' sample."""
    clusters = Clusters(model)
    info, plane = model.info, find_plane(model, clusters, history, columns)
    if only == "scores" and not info.sweep:
        raise InputError("the result has no scores to draw: they come from a fit of several k, such as -k 2-10")
    top = ["CCCSSS", "CCCIII", "CCCMMM"] if info.n_iter > 1 and not info.sweep else ["CCCCSS"] * 3
    rows = [(row, 1.9) for row in top] + [("PPPPPP", profile_inches(info.k))] + [("XXYYZZ", 2.4)] * bool(info.sweep)
    alone: dict[str, list[tuple[str, float]]]
    alone = {"clusters": [("C", 6.5)], "sizes": [("S", 4)], "profiles": rows[3:4], "scores": [("XYZ", 3.2)]}
    layout, heights = zip(*(alone[only] if only else rows), strict=True)
    colours = choose_colours(plane, info.k)
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(8 if only in ("clusters", "sizes") else 12, sum(heights) + 1), layout="constrained")
        axes = figure.subplot_mosaic(";".join(layout), height_ratios=heights)
        if not only:
            figure.suptitle(_title(clusters, history))
        if "C" in axes:
            draw_scatter(axes["C"], plane, info, colours)
        if "S" in axes:
            _draw_sizes(axes["S"], np.array(info.sizes), colours)
        if "I" in axes:
            draw_convergence(axes["I"], axes["M"], history)
        if "P" in axes:
            draw_profiles(axes["P"], clusters)
        if "X" in axes:
            draw_scores([axes[name] for name in "XYZ"], info)
    return figure
