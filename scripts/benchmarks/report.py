"""Print, as Markdown, the outcomes that benchmark.py wrote with --json, in one run or in several."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean, mean, median

import msgspec

from scripts.benchmarks.contenders import Outcome
from scripts.tables import markdown

MB = 1 << 20
ALLOWANCE_BYTES = 256 * MB  # kmrt may take this and half the input, or what scikit-learn takes
TITLES = {
    "fit": "Fit from a given start",
    "default": "Default fit, start included",
    "predict": "Predict",
    "workers": "Worker processes",
}

Race = dict[str, list[Outcome]]  # one workload's outcomes, by contender


def grouped(outcomes: Iterable[Outcome], key: Callable[[Outcome], Hashable]) -> dict:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[key(outcome)].append(outcome)
    return dict(groups)


def seconds(outcomes: list[Outcome]) -> float:
    """A run that was cut short counts at the time that it was stopped, which can only flatter that peer."""
    return median(outcome.seconds for outcome in outcomes)


def at_least(outcomes: list[Outcome]) -> str:
    return "> " if any(outcome.cut_short for outcome in outcomes) else ""


def speed_up(race: Race) -> float | None:
    peers = [seconds(outcomes) for name, outcomes in race.items() if name != "kmrt"]
    return min(peers) / seconds(race["kmrt"]) if peers and "kmrt" in race else None


def extra_bytes(outcomes: list[Outcome]) -> int:
    return max(outcome.extra_bytes for outcome in outcomes)


def memory_verdict(race: Race, footprint_bytes: int) -> str:
    if "kmrt" not in race:
        return ""
    allowed = race["kmrt"][0].input_bytes // 2 + ALLOWANCE_BYTES
    if "scikit-learn" in race:
        allowed = max(allowed, extra_bytes(race["scikit-learn"]))
    return f"{allowed / MB:.0f}: {'met' if extra_bytes(race['kmrt']) - footprint_bytes <= allowed else 'MISSED'}"


def time_cell(outcomes: list[Outcome]) -> str:
    return f"{at_least(outcomes)}{seconds(outcomes):.2f}"


def memory_cell(outcomes: list[Outcome]) -> str:
    return f"{at_least(outcomes)}{extra_bytes(outcomes) / MB:.0f}"


def inertia_cell(outcomes: list[Outcome]) -> str:
    checked = [outcome for outcome in outcomes if outcome.inertia is not None]
    if not checked:
        return ""
    iterations = f" ({mean(outcome.iterations for outcome in checked):.0f})" if checked[0].iterations else ""
    return f"{mean(outcome.inertia for outcome in checked):.6g}{iterations}"


def iterating_s(outcomes: list[Outcome]) -> float:
    return median(outcome.iterating_s for outcome in outcomes)


def iterating_ratio(slower: str, faster: str) -> Callable[[Race], str]:
    return lambda race: (
        f"{iterating_s(race[slower]) / iterating_s(race[faster]):.2f}" if {slower, faster} <= race.keys() else ""
    )


def section(outcomes: list[Outcome], footprint_bytes: int) -> Iterator[str]:
    """The tables of one mode under one set of conditions."""
    trial = outcomes[0].trial
    by_contender = grouped(outcomes, lambda outcome: outcome.trial.contender)
    names = sorted(by_contender, key=lambda name: (name != "kmrt", name))
    races: dict[str, Race] = {
        workload: grouped(some, lambda outcome: outcome.trial.contender)
        for workload, some in grouped(outcomes, lambda outcome: outcome.trial.workload).items()
    }

    def table(caption: str, cell: Callable[[list[Outcome]], str], more: dict[str, Callable[[Race], str]]) -> str:
        rows = [
            [workload, *(cell(race[name]) if name in race else "" for name in names), *(f(race) for f in more.values())]
            for workload, race in races.items()
        ]
        return f"{caption}:\n\n{markdown(['Workload', *names, *more], rows)}"

    conditions = ", held to AVX2" * trial.avx2 + ", after a warm-up" * trial.warm_up
    yield f"### {TITLES[trial.mode]} ({trial.threads} threads{conditions})"
    if trial.mode == "workers":
        yield table("Median seconds of the whole call", time_cell, {})
        ratios = {
            "2 workers / 2 threads": iterating_ratio("kmrt-2-workers", "kmrt-2-threads"),
            "1 worker / 2 workers": iterating_ratio("kmrt-1-worker", "kmrt-2-workers"),
        }
        yield table("From the end of the first iteration", lambda some: f"{iterating_s(some):.2f}", ratios)
    else:
        ratio = {"Fastest peer / kmrt": lambda race: f"**{found:.2f}**" if (found := speed_up(race)) else ""}
        yield table("Median seconds", time_cell, ratio)
        if speed_ups := [found for race in races.values() if (found := speed_up(race))]:
            yield f"Geometric mean of the ratios: **{geometric_mean(speed_ups):.2f}**."
        limit = {"kmrt's limit": lambda race: memory_verdict(race, footprint_bytes)}
        yield table("Peak MiB beyond the input", memory_cell, limit)
    yield table("Mean inertia, recomputed in float64 (iterations)", inertia_cell, {})
    kernels = {outcome.trial.contender: outcome.blas for outcome in outcomes if outcome.blas}
    if kernels:
        yield "OpenBLAS kernels: " + "; ".join(f"{name} {kernel}" for name, kernel in kernels.items()) + "."


def report(outcomes: list[Outcome]) -> str:
    parts = []
    by_workload = grouped(outcomes, lambda outcome: outcome.trial.workload)
    footprint_bytes = min((outcome.extra_bytes for outcome in by_workload.pop("footprint", [])), default=0)
    for first in by_workload.pop("first-ever", []):
        parts.append(f"kmrt's first-ever call, on a small input with no kernel cached, took {first.seconds:.1f} s.")
    if footprint_bytes:
        parts.append(f"Its limit on memory leaves out the {footprint_bytes / MB:.0f} MiB that a tiny call takes.")
    sections = grouped(
        (outcome for some in by_workload.values() for outcome in some),
        lambda outcome: (outcome.trial.mode, outcome.trial.threads, outcome.trial.avx2, outcome.trial.warm_up),
    )
    for some in sections.values():
        parts += section(some, footprint_bytes)
    return "\n\n".join(parts)


def draw_chart(outcomes: list[Outcome], file: Path) -> None:
    """The fits, with each workload's bars in units of kmrt's time."""
    from matplotlib.figure import Figure

    fits = (one for one in outcomes if one.trial.mode == "fit" and not one.trial.avx2)
    races = {
        workload: grouped(some, lambda outcome: outcome.trial.contender)
        for workload, some in grouped(fits, lambda outcome: outcome.trial.workload).items()
    }
    races = {workload: race for workload, race in races.items() if speed_up(race)}
    figure = Figure(figsize=(8, 0.55 * len(races) + 0.9), layout="constrained")
    axes = figure.subplots()
    for place, race in enumerate(races.values()):
        peers = (name for name in race if name != "kmrt")
        fastest = min(peers, key=lambda name: (at_least(race[name]), seconds(race[name])))  # of those that finished
        theirs = axes.barh(place + 0.2, speed_up(race), 0.38, color="#b8bec6")
        axes.bar_label(theirs, [f"{fastest} {seconds(race[fastest]):.1f} s ({speed_up(race):.1f}x)"], padding=4)
        ours = axes.barh(place - 0.2, 1, 0.38, color="#1668c7")
        axes.bar_label(ours, [f"kmrt {seconds(race['kmrt']):.2f} s"], padding=4, fontweight="bold")
    axes.set(yticks=range(len(races)), yticklabels=list(races), xticks=[], title="A fit, beside the fastest peer's")
    axes.set_xlim(0, 1.45 * max(map(speed_up, races.values())))
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the fits, as a PNG or SVG")
    options, decoder = parser.parse_args(), msgspec.json.Decoder(Outcome)
    recorded = [found for file in options.files for found in decoder.decode_lines(file.read_bytes())]
    print(report(recorded))
    if options.chart:
        draw_chart(recorded, options.chart)
