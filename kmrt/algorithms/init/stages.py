"""The stages by which a few centres grow into k. They follow from the numbers of rows, columns and clusters alone.

The figures were tuned on the cases of the race of defaults, at full size and at a quarter of it.
"""

from typing import NamedTuple

CANDIDATES = 16  # that a row meets; twice as many gain 0.1 to 0.3%, and take half as long again

_SHORTLIST = 4  # in a stage of a dozen iterations this loses under 0.02% against all the candidates
_FEWEST_ROWS = 4096
# The sample on which the centres are placed has between so many rows for each.
_QUICK_ROWS, _NORMAL_ROWS = (40, 96), (96, 400)
_MOST_BREATHS = 12
_SMALL_SAMPLE = 200_000
_NARROW = 8  # columns, up to which exact labels are cheap at any k
_CHEAP_K = {True: 256, False: 2048}  # quick or not: up to here, a new sample begins from exact labels


class Stage(NamedTuple):
    """A stage changes the number of centres to `n_centres`, and then iterates."""

    n_centres: int
    size: int | None  # of the sample; None for every row
    iterations: int
    exact: bool = False  # begin from exact labels, which mends what the searches have missed so far
    candidates: int = CANDIDATES
    shortlist: int = 0  # of its candidates, those that a row goes on meeting; 0 for all
    breath: bool = False  # it is the first or the second half of one
    spare: bool = False  # its breath is taken only if the one before gained much


def plan_stages(base: int, k: int, n_points: int, columns: int, quick: bool) -> list[Stage]:
    """Return the stages from `base` centres to k."""
    fewest, most = _QUICK_ROWS if quick else _NORMAL_ROWS
    per_cluster = min(max(fewest, n_points // ((5 if quick else 12) * k)), most)
    top = max(_FEWEST_ROWS, min(per_cluster * k, n_points))
    stages = _doublings(base, min(k + -(-k // 5), n_points), top, n_points)
    stages.append(Stage(k, _sample(top, n_points), 3 if quick else 6, shortlist=0 if quick else _SHORTLIST))
    for at, stage in enumerate(stages):
        if not at or stage.size != stages[at - 1].size:
            stages[at] = stage._replace(
                exact=not at or columns <= _NARROW or stages[at - 1].n_centres <= _CHEAP_K[quick]
            )
    if not quick:
        stages += _breaths(k, top, n_points, columns) + _enlargements(k, top, n_points, columns)
    return stages


def _sample(size: int, n_points: int) -> int | None:
    """A sample of half the rows or more would not repay its copy."""
    return size if 2 * size < n_points else None


def _doublings(base: int, peak: int, top: int, n_points: int) -> list[Stage]:
    counts = [peak]
    while 3 * counts[-1] > 7 * base:
        counts.append(-(-counts[-1] // 2))
    stages: list[Stage] = []
    for count in [base, *reversed(counts)]:
        size = top
        while size // 4 >= max(_FEWEST_ROWS, top * count // peak):  # few sizes, as each must follow the route afresh
            size //= 4
        stages.append(Stage(count, _sample(size, n_points), 3 if stages else 1))
    return stages


def _breaths(k: int, top: int, n_points: int, columns: int) -> list[Stage]:
    """Each is shallower than the last. The smaller the sample is beside the input, the more of them are sure."""
    fewest = 4 if columns <= _NARROW and top <= _SMALL_SAMPLE else 1  # where breaths gain most and cost least
    sure, stages = min(max(fewest, 2 * n_points // (3 * top)), _MOST_BREATHS), []
    for number in range(_MOST_BREATHS):
        half = Stage(k, _sample(top, n_points), 6, shortlist=_SHORTLIST, breath=True, spare=number >= sure)
        # Exact labels also keep the route, and so the state, from growing with each breath.
        stages += [half._replace(n_centres=min(k + -(-k // (6 + 3 * number)), n_points), exact=number % 3 == 2), half]
    return stages


def _enlargements(k: int, top: int, n_points: int, columns: int) -> list[Stage]:
    """Iterate on ever larger samples, for as long as that is much cheaper than exact iterations on all rows."""
    stages, size = [], 4 * top
    while size * (16 if columns <= _NARROW else 3) <= n_points and size < 4096 * k:
        stages.append(Stage(k, size, 12, exact=True, shortlist=_SHORTLIST))
        size *= 4
    # With few rows to a cluster, each holds its own centroid in place unless Hartigan's rule frees it.
    is_held = n_points < 4 * columns * k
    if is_held or (columns > _NARROW and k >= 512):
        on_all = Stage(k, None, 10, exact=True, candidates=2 * CANDIDATES, shortlist=_SHORTLIST)
        stages += [on_all] * (2 if is_held and n_points >= 3 * top and not stages else 1)  # a long step takes two
    return stages
