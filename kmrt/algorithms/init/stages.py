"""The stages by which a few centres grow into k. They follow from the numbers of rows, columns and clusters alone.

The figures were tuned on the cases of the race of defaults, at full size and at a quarter of it.
"""

from typing import NamedTuple

CANDIDATES = 16  # that a row meets; twice as many gain 0.1 to 0.3%, and take a quarter as long again
SHORTLIST = 4  # of those, the ones that it goes on meeting in a stage; this loses under 0.2% against all of them
NARROW = 8  # columns, up to which exact labels are cheap at any k

_FEWEST_ROWS, _FEWEST_CELLS = 4096, 1 << 20  # a sample has at least one or the other
# The sample on which the centres are placed has between so many rows for each.
_QUICK_ROWS, _NORMAL_ROWS = (32, 96), (96, 400)
_HURRIED_ROWS = 16  # for each centre while they double, at large k; against 32, it ends 0.7% higher in 0.7 of the time
_MOST_BREATHS = 12
_FEWEST_TO_BREATHE = 48  # rows to a cluster, at large k; with fewer, growth alone ends well below k-means++
_SMALL_SAMPLE = 200_000
_CHEAP_K = {True: 256, False: 2048}  # quick or not: up to here, exact labels cost no more than a few stages
# A centre saves about one row's error by fitting its rows' noise. A lean stage ends once a step saves less than this
# share of that; 0.05 is a twentieth faster, and ends up to 0.3% higher on embeddings.
_NOISE_SHARE = 0.02


class Stage(NamedTuple):
    """A stage changes the number of centres to `n_centres`, and then iterates."""

    n_centres: int
    size: int | None  # of the sample; None for every row
    iterations: int
    exact: bool = False  # begin from exact labels, which mends what the searches have missed so far
    candidates: int = CANDIDATES
    breath: bool = False  # it is the first or the second half of one
    spare: bool = False  # its breath is taken only if the one before gained much
    least_fall: float = 0.0  # it ends once its rows' moves lower the error by less than this share


class _Job(NamedTuple):
    k: int
    n_points: int
    columns: int
    top: int  # the size of the sample on which the centres are placed
    even: bool

    def sample(self, size: int) -> int | None:
        """A sample of half the rows or more would not repay its copy."""
        return size if 2 * size < self.n_points else None

    def beyond(self, divisor: int) -> int:
        """Return k and that part of it again."""
        return min(self.k + -(-self.k // divisor), self.n_points)

    @property
    def affords_exact(self) -> bool:
        """Return whether exact labels of the sample are cheap, in themselves or beside those of all rows."""
        return self.columns <= NARROW or self.k <= _CHEAP_K[False] or 8 * self.top <= self.n_points

    @property
    def is_lean(self) -> bool:
        """Return whether few centres share few wide rows. Plain k-means then needs few passes, and so must this.

        Even clusters are never lean: it is the later steps that free their centres from the rows that hold them.
        """
        is_small = self.k <= _CHEAP_K[True] and self.n_points < self.columns * self.k
        return is_small and self.columns > NARROW and not self.even

    @property
    def is_deep(self) -> bool:
        """Return whether to overshoot k by half. That gains 0.05 to 0.1% on wide rows, and loses on narrow ones."""
        return self.columns > NARROW and self.k <= _CHEAP_K[False]


def plan_stages(base: int, k: int, n_points: int, columns: int, quick: bool, even: bool) -> list[Stage]:
    """Return the stages from `base` centres to k."""
    fewest, most = _QUICK_ROWS if quick else _NORMAL_ROWS
    wanted = n_points // (5 * k) if quick else max(n_points // (12 * k), min(n_points // (3 * k), most // 2))
    fewest_rows = min(_FEWEST_ROWS, _FEWEST_CELLS // columns + 32 * base)
    job = _Job(k, n_points, columns, max(fewest_rows, min(min(max(fewest, wanted), most) * k, n_points)), even)
    if job.is_lean:
        lean_rows = min(max(_QUICK_ROWS[0] * k, n_points // 4), _QUICK_ROWS[1] * k)
        job = job._replace(top=min(job.top, max(fewest_rows, lean_rows)))
    is_hurried = quick and not job.affords_exact  # so that the growth stays well below the cost of the labels
    doubling = job._replace(top=max(fewest_rows, min(job.top, _HURRIED_ROWS * k))) if is_hurried else job
    stages = _doublings(doubling, base, job.beyond(2 if job.is_deep and not quick else 5), fewest_rows)
    stages.append(Stage(k, job.sample(job.top), 3 if quick else 6))
    for at, stage in enumerate(stages):
        is_cheap = not at or columns <= NARROW or stages[at - 1].n_centres <= _CHEAP_K[quick]
        if not at or stage.size != stages[at - 1].size:
            stages[at] = stage._replace(exact=is_cheap)
        if is_hurried:
            stages[at] = stages[at]._replace(iterations=min(stage.iterations, 2 + (stage.n_centres == k)))
        elif not is_cheap:
            stages[at] = stages[at]._replace(candidates=2 * CANDIDATES)
    stages += [] if quick else _breaths(job) + _enlargements(job)
    if job.is_lean:
        return [stage._replace(least_fall=_NOISE_SHARE * k / (stage.size or n_points)) for stage in stages]
    return stages


def _doublings(job: _Job, base: int, peak: int, fewest_rows: int) -> list[Stage]:
    counts = [peak]
    while 3 * counts[-1] > 7 * base:
        counts.append(-(-counts[-1] // 2))
    stages: list[Stage] = []
    for count in [base, *reversed(counts)]:
        size = job.top
        while size // 4 >= max(fewest_rows, job.top * count // peak):  # few sizes, as each must follow the route afresh
            size //= 4
        stages.append(Stage(count, job.sample(size), 3 if stages else 1))
    return stages


def _breaths(job: _Job) -> list[Stage]:
    """Each is shallower than the last. The smaller the sample is beside the input, the more of them are sure."""
    half = Stage(job.k, job.sample(job.top), 6, breath=True)
    if not job.affords_exact:
        half = half._replace(candidates=2 * CANDIDATES)
        return [half._replace(n_centres=job.beyond(5)), half] if job.n_points >= _FEWEST_TO_BREATHE * job.k else []
    fewest = 4 if job.columns <= NARROW and job.top <= _SMALL_SAMPLE else 1  # where breaths gain most and cost least
    sure, stages = 1 if job.is_lean else min(max(fewest, job.n_points // job.top), _MOST_BREATHS), []
    for number in range(_MOST_BREATHS):
        half = half._replace(spare=number >= sure)
        count = job.beyond(min(2 << number, 3 * number + 3) if job.is_deep else 3 * number + 6)
        # Exact labels also keep the route, and so the state, from growing with each breath.
        stages += [half._replace(n_centres=count, exact=number % 3 == 2), half]
    return stages


def _enlargements(job: _Job) -> list[Stage]:
    """Iterate on ever larger samples, for as long as that is much cheaper than exact iterations on all rows."""
    (k, n_points, columns, top, _), stages = job, []
    if job.is_lean:
        return [Stage(k, None, 14, exact=True)]
    size = 4 * top
    while size * (16 if columns <= NARROW else 3) <= n_points and size < 4096 * k:
        stages.append(Stage(k, size, 20, exact=True))
        size *= 4
    # With few rows to a cluster, each holds its own centroid in place unless Hartigan's rule frees it.
    is_held = n_points < 4 * columns * k
    if not job.affords_exact:
        return [*stages, Stage(k, None, 12, candidates=8 * CANDIDATES)]
    if is_held or (columns > NARROW and k >= 512):
        on_all = Stage(k, None, 14, exact=True, candidates=2 * CANDIDATES)
        stages += [on_all] * (2 if is_held and n_points >= 4 * top and not stages else 1)  # a long step takes two
    return stages
