"""Print, as Markdown, the outcomes that iterations.py and defaults.py wrote with --json, in one run or in several."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean, mean, median

import msgspec

from scripts.benchmarks.contenders import BASELINE, CONTENDERS, NORMAL, QUICK, Outcome, is_peer
from scripts.tables import markdown

MB = 1 << 20
ALLOWANCE_BYTES = 256 * MB  # kmrt may take this and half the input, or what scikit-learn takes
TITLES = {
    "fit": "Fit from a given start",
    "default": "Each library at its defaults",
    "predict": "Predict",
    "workers": "Worker processes",
}

Race = dict[str, list[Outcome]]  # one workload's outcomes, by contender


def grouped(outcomes: Iterable[Outcome], key: Callable[[Outcome], Hashable]) -> dict:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[key(outcome)].append(outcome)
    return dict(groups)


def races_of(outcomes: Iterable[Outcome]) -> dict[str, Race]:
    return {
        workload: grouped(some, lambda outcome: outcome.trial.contender)
        for workload, some in grouped(outcomes, lambda outcome: outcome.trial.workload).items()
    }


def read_outcomes(file: Path) -> list[Outcome]:
    return msgspec.json.Decoder(Outcome).decode_lines(file.read_bytes())


def conditions(outcome: Outcome) -> tuple[str, int, bool, bool]:
    return outcome.trial.mode, outcome.trial.threads, outcome.trial.avx2, outcome.trial.warm_up


def last_race(outcomes: list[Outcome]) -> list[Outcome]:
    last = max((outcome.trial.race_began for outcome in outcomes), default=0)
    return [outcome for outcome in outcomes if outcome.trial.race_began == last]


def current(outcomes: list[Outcome]) -> list[Outcome]:
    """Keep each contender's last race of each case, so that an earlier build of kmrt does not enter a median."""
    entries = grouped(outcomes, lambda one: (conditions(one), one.trial.workload, one.trial.contender))
    return [outcome for some in entries.values() for outcome in last_race(some)]


def seconds(outcomes: list[Outcome]) -> float:
    """A run that was cut short counts at the time that it was stopped, which can only flatter that peer."""
    return median(outcome.seconds for outcome in outcomes)


def at_least(outcomes: list[Outcome]) -> str:
    return "> " if any(outcome.cut_short for outcome in outcomes) else ""


def mean_inertia(outcomes: list[Outcome]) -> float | None:
    known = [outcome.inertia for outcome in outcomes if outcome.inertia is not None]
    return mean(known) if known else None


def excess_percent(race: Race, name: str) -> float | None:
    """Return how far the contender's inertia is above that of kmrt's normal effort."""
    found = mean_inertia(race[name])
    return None if found is None else 100 * (found / mean_inertia(race[NORMAL]) - 1)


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
    return f"{mean_inertia(checked):.6g}{iterations}"


def relative_cell(race: Race, name: str) -> str:
    if name == NORMAL or NORMAL not in race:
        return time_cell(race[name])
    times = f"{time_cell(race[name])} ({seconds(race[name]) / seconds(race[NORMAL]):.2f}x)"
    excess = excess_percent(race, name)
    return times if excess is None else f"{times}, {excess:+.2f}%"


def lead_cell(race: Race, peer: str) -> str:
    """Compare the peer with the fastest of kmrt's efforts whose inertia is no higher."""
    theirs = mean_inertia(race[peer])
    if theirs is None:
        return "stopped: no inertia"
    efforts = [name for name in (QUICK, NORMAL) if name in race]
    as_good = [name for name in efforts if mean_inertia(race[name]) <= theirs]
    if not as_good:
        return "NEITHER" if efforts else ""
    best = min(as_good, key=lambda name: seconds(race[name]))
    return f"{at_least(race[peer])}**{seconds(race[peer]) / seconds(race[best]):.2f}** {best.removeprefix('kmrt-')}"


def iterating_s(outcomes: list[Outcome]) -> float:
    return median(outcome.iterating_s for outcome in outcomes)


def iterating_ratio(slower: str, faster: str) -> Callable[[Race], str]:
    return lambda race: (
        f"{iterating_s(race[slower]) / iterating_s(race[faster]):.2f}" if {slower, faster} <= race.keys() else ""
    )


def table(
    caption: str,
    races: dict[str, Race],
    cell: Callable[[Race, str], str],
    more: dict[str, Callable[[Race], str]] | None = None,
    shown: Callable[[str], bool] = lambda name: True,
) -> str:
    """Make a row for each race, with a cell for each contender and then the columns of `more`."""
    names = [name for name in CONTENDERS if shown(name) and any(name in race for race in races.values())]
    more = more or {}
    rows = [
        [workload, *(cell(race, name) if name in race else "" for name in names), *(f(race) for f in more.values())]
        for workload, race in races.items()
    ]
    return f"{caption}:\n\n{markdown(['Workload', *names, *more], rows)}"


def each(cell: Callable[[list[Outcome]], str]) -> Callable[[Race, str], str]:
    return lambda race, name: cell(race[name])


def default_tables(races: dict[str, Race]) -> Iterator[str]:
    yield table(f"Median seconds, then time and inertia relative to {NORMAL}", races, relative_cell)
    if any(is_peer(name) for race in races.values() for name in race):
        caption = "Each peer's time over that of the fastest effort whose inertia is no higher"
        yield table(caption, races, lead_cell, shown=is_peer)
        yield "A blank was not run, or the peer refuses that shape. A time after > is where the peer was stopped."
    if both := [race for race in races.values() if {BASELINE, NORMAL} <= race.keys()]:
        ratio = geometric_mean(seconds(race[BASELINE]) / seconds(race[NORMAL]) for race in both)
        yield f"Geometric mean of {BASELINE}'s time over {NORMAL}'s: **{ratio:.2f}**."
    if any(len({some[0].trial.race_began for some in race.values()}) > 1 for race in races.values()):
        yield "Some of these contenders were timed in separate runs, and so did not take turns."
    yield table("Peak MiB beyond the input", races, each(memory_cell))


def thread_tables(outcomes: list[Outcome]) -> Iterator[str]:
    """Compare each number of threads with one thread, for the default fits that were timed with both."""
    finished = grouped((one for one in outcomes if one.trial.mode == "default" and not one.cut_short), conditions)
    for (mode, threads, *others), some in finished.items():
        single = races_of(finished.get((mode, 1, *others), []))
        paired = [one for one in some if one.trial.contender in single.get(one.trial.workload, {})]

        def gain(race: Race, name: str, single: dict[str, Race] = single) -> str:
            return f"{seconds(single[race[name][0].trial.workload][name]) / seconds(race[name]):.2f}"

        if threads > 1 and paired:
            yield table(f"The time on one thread over the time on {threads}", races_of(paired), gain)


def section(outcomes: list[Outcome], footprint_bytes: int) -> Iterator[str]:
    """Yield the tables of one mode under one set of conditions."""
    trial, races = outcomes[0].trial, races_of(outcomes)
    notes = "s" * (trial.threads > 1) + ", held to AVX2" * trial.avx2 + ", after a warm-up" * trial.warm_up
    yield f"### {TITLES[trial.mode]} ({trial.threads} thread{notes})"
    if trial.mode == "default":
        yield from default_tables(races)
    elif trial.mode == "workers":
        yield table("Median seconds of the whole call", races, each(time_cell))
        ratios = {
            "2 workers / 2 threads": iterating_ratio("kmrt-2-workers", "kmrt-2-threads"),
            "1 worker / 2 workers": iterating_ratio("kmrt-1-worker", "kmrt-2-workers"),
        }
        yield table("From the end of the first iteration", races, each(lambda some: f"{iterating_s(some):.2f}"), ratios)
    else:
        ratio = {"Fastest peer / kmrt": lambda race: f"**{found:.2f}**" if (found := speed_up(race)) else ""}
        yield table("Median seconds", races, each(time_cell), ratio)
        if speed_ups := [found for race in races.values() if (found := speed_up(race))]:
            yield f"Geometric mean of the ratios: **{geometric_mean(speed_ups):.2f}**."
        limit = {"kmrt's limit": lambda race: memory_verdict(race, footprint_bytes)}
        yield table("Peak MiB beyond the input", races, each(memory_cell), limit)
    yield table("Mean inertia, recomputed in float64 (iterations)", races, each(inertia_cell))
    kernels = {outcome.trial.contender: outcome.blas for outcome in outcomes if outcome.blas}
    if kernels:
        yield "OpenBLAS kernels: " + "; ".join(f"{name} {kernel}" for name, kernel in kernels.items()) + "."


def report(outcomes: list[Outcome]) -> str:
    parts, outcomes = [], current(outcomes)
    by_workload = grouped(outcomes, lambda outcome: outcome.trial.workload)
    footprint_bytes = min((outcome.extra_bytes for outcome in by_workload.pop("footprint", [])), default=0)
    for first in by_workload.pop("first-ever", []):
        parts.append(f"kmrt's first-ever call, on a small input with no kernel cached, took {first.seconds:.1f} s.")
    if footprint_bytes:
        parts.append(f"Its limit on memory leaves out the {footprint_bytes / MB:.0f} MiB that a tiny call takes.")
    sections = grouped((outcome for some in by_workload.values() for outcome in some), conditions)
    for some in sections.values():
        parts += section(some, footprint_bytes)
    return "\n\n".join([*parts, *thread_tables(outcomes)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    print(report([outcome for file in parser.parse_args().files for outcome in read_outcomes(file)]))
