"""Draw the README's chart, of time against inertia, from the outcomes that defaults.py wrote with --json."""

import argparse
import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from scripts.benchmarks.contenders import NORMAL, QUICK, is_peer
from scripts.benchmarks.report import Race, current, excess_percent, races_of, read_outcomes, seconds

BLUE = "#0b5fd0"
# Each has a name, a marker and a colour. The variants of one library share a colour.
STYLES = {
    NORMAL: ("kmrt, normal", "*", BLUE),
    QUICK: ("kmrt, quick", "o", BLUE),
    "faiss": ("faiss", "s", "#d55e00"),
    "faiss-super": ("faiss SuperKmeans", "D", "#d55e00"),
    "superkmeans": ("SuperKMeans", "^", "#009e73"),
    "superkmeans-rabitq": ("SuperKMeans, rabitq", "v", "#009e73"),
    "qgkmeans": ("QGKMeans", "P", "#b5569b"),
    "rabitqkmeans": ("RaBitQKMeans", "X", "#b5569b"),
    "minibatch": ("MiniBatchKMeans", "p", "#666666"),
    "scikit-learn": ("scikit-learn", "h", "#222222"),
    "intelex": ("intelex", "d", "#222222"),
}
PERCENT_TICKS = (-10, -3, -1, 0, 1, 3, 10, 30, 100, 300, 1000)
PANELS_ACROSS = 4


def style(name: str) -> dict[str, object]:
    label, marker, colour = STYLES[name]
    size = {NORMAL: 15, QUICK: 9}.get(name, 7)
    return {"label": label, "marker": marker, "color": colour, "markersize": size, "linestyle": "", "clip_on": False}


def draw_panel(axes: Axes, race: Race) -> None:
    excess = {name: excess_percent(race, name) for name in STYLES if name in race}
    points = {name: (seconds(race[name]), percent) for name, percent in excess.items() if percent is not None}
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    axes.set_yticks(PERCENT_TICKS, [f"{tick:+}%" if tick else "0" for tick in PERCENT_TICKS])
    axes.set_yticks([], minor=True)
    axes.plot(*zip(*(point for name, point in points.items() if not is_peer(name)), strict=True), color=BLUE)
    for name, point in reversed(points.items()):
        axes.plot(*point, **style(name))

    times_s, percents = [seconds(race[name]) for name in excess], [percent for _, percent in points.values()]
    axes.set_xlim(min(times_s) / 1.8, max(times_s) * 1.8)
    axes.set_ylim(min(1.5 * min(percents), min(percents) - 0.4), max(1.6 * max(percents), 1.2))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(times_s) < 30 * min(times_s) else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)

    trial = race[NORMAL][0].trial
    axes.set_title(f"{trial.workload.partition(':')[0]}, k = {trial.k:,}", fontsize=10.5, pad=16)
    # A peer that was stopped has no inertia, so it is listed above the plot.
    stopped = [name for name in excess if name not in points]
    for place, name in enumerate(stopped):
        hollow = style(name) | {"markerfacecolor": "none", "markersize": 6}
        axes.plot(0.97 - 0.08 * place, 1.05, transform=axes.transAxes, scalex=False, scaley=False, **hollow)
    if stopped:
        note = f"> {min(seconds(race[name]) for name in stopped):.3g} s"
        axes.text(0.99 - 0.08 * len(stopped), 1.045, note, transform=axes.transAxes, ha="right", va="center", size=9)


def draw_chart(races: list[Race], threads: int) -> Figure:
    across, down = min(len(races), PANELS_ACROSS), math.ceil(len(races) / PANELS_ACROSS)
    figure = Figure(figsize=(10, 2.6 * down + 1.3), layout="constrained")
    for place, race in enumerate(races, 1):
        draw_panel(figure.add_subplot(down, across, place), race)
    names = [name for name in STYLES if any(name in race for race in races)]
    figure.legend(
        handles=[Line2D([], [], **style(name)) for name in names], loc="outside upper center", ncols=5, frameon=False
    )
    caption = f"Seconds to fit and label every row on {threads} thread{'s' * (threads > 1)}. Lower left is better."
    if any(excess_percent(race, name) is None for race in races for name in race):
        caption += " Hollow: stopped before it had an answer."
    figure.supxlabel(caption, fontsize=10.5)
    figure.supylabel("Inertia above that of kmrt's normal effort", fontsize=10.5)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a PNG or SVG")
    options = parser.parse_args()
    outcomes = current([outcome for file in options.files for outcome in read_outcomes(file)])
    outcomes = [one for one in outcomes if one.trial.mode == "default" and not one.trial.avx2]
    threads = max((outcome.trial.threads for outcome in outcomes), default=0)
    races = [
        race for race in races_of(one for one in outcomes if one.trial.threads == threads).values() if NORMAL in race
    ]
    if not races:
        parser.error(f"the files have no race of defaults with {NORMAL} in it")
    draw_chart(races, threads).savefig(options.out, dpi=160)


if __name__ == "__main__":
    main()
