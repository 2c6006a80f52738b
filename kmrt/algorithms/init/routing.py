"""How a row finds its candidate centres while their number grows, and the passes that search among them.

A *route* begins with an exact label under a few centres. Each *hop* then takes the nearest of the candidates that the
label so far lists. All of it is broadcast, so any worker can work it out, and a block's cache only saves the time.
"""

import threading
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from kmrt.algorithms.backends.processors import OnCpu, Processor
from kmrt.algorithms.init.stages import SHORTLIST
from kmrt.algorithms.kmeans.labels import START, Labellers
from kmrt.algorithms.kmeans.tally import NO_LABELS, SummingPass, TallyMapper
from kmrt.algorithms.program import Block, Mapper, Pass, Record, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.assign import measure_all, plain_work
from kmrt.kernels.definition import Points, as_centroids, as_points
from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.appraisal import Tallies, add_rows, merge, new_tallies
from kmrt.kernels.seeding.neighbours import Lists, as_lists, children_near, lists_by, own_lists, search, shortlists
from kmrt.kernels.seeding.squares import quantize
from kmrt.kernels.simd.arrays import round_up
from kmrt.rows import Array

Name = tuple[int, ...]  # the seed, the run and a count; within a job, equal names mean equal content

_SAMPLE_KEY, _LOTTERY_KEY = 1 << 40, 1 << 41
# Centres far fewer than the fit's would compile a filter of their own, for seconds, to save at most 20 ms.
_MOST_PLAIN_WORK = 250_000_000
_FEWEST_PARENTS, _PARENTS_AT_ONCE = 64, 4096  # fewer would not repay the calls


class Coreset(Record, frozen=True):
    """Nested samples, half uniform and half by error (the lightweight coresets of Bachem, Lucic and Krause).

    A row's chance is the sample's size times its weight, times `per_weight` plus `per_square` times its squared
    distance to the nearest of `centres`. So a far row is in every sample.
    """

    name: Name
    centres: Array
    per_weight: float
    per_square: float
    sure: Array  # rows that are in every sample, in rising order: those that the centres were found on
    k: int  # of the fit; a job may have several with one seed, and they must not share a cache


class Hop(Record, frozen=True):
    name: Name
    centres: Array  # int16 if the rows are to be quantised for the search
    candidates: Array | None = None  # (centres of the hop before, any); None for an exact search


class Route(Record, frozen=True):
    coreset: Coreset
    size: int | None  # of the sample, about; None for every row
    hops: list[Hop]
    scale: float = 1.0  # by which rows and centres in int16 have been multiplied


@dataclass
class _Routed:
    """A block's part of a sample, with its labels under a few recent hops or steps."""

    fit: Name
    shares: Array | None = None  # float32, for each of the block's points: its chance in a sample of size 1
    size: int | None = None
    rows: Array | None = None  # of the sample, among the block's points; None for all
    weights: Array | None = None  # of the sample, each for the rows that it stands for
    view: View | None = None  # a copy, as the last search took it
    labels: dict[Name, Array] = field(default_factory=dict)
    shortlists: tuple[Name, Lists] | None = None  # with their hop

    @property
    def nbytes(self) -> int:
        held = [self.shares, self.rows, self.weights, self.view, *self.labels.values()]
        held += self.shortlists[1] if self.shortlists else []
        return sum([part.nbytes for part in held if part is not None])


class Searcher:
    """Searches one block's part of the sample. The block's cache is out of use until `keep`."""

    def __init__(self, block: Block, workspace: Workspace, selection: Selection, route: Route) -> None:
        self._block, self._workspace, self._selection, self._route = block, workspace, selection, route
        known, fit = block.cache.pop(START, None), (*route.coreset.name, route.coreset.k)
        if not (isinstance(known, _Routed) and known.fit == fit):
            known = _Routed(fit)
        if known.size != route.size:
            known = _Routed(fit, known.shares, route.size)
        self._known = known
        if route.size is not None and known.rows is None:
            self._draw(self._whole(), route.size)

    def view(self, hop: Hop) -> View:
        """Return the sample in the form that the hop searches."""
        known, is_whole = self._known, hop.centres.dtype == np.int16
        if known.view is not None and (known.view.points.values.dtype == np.int16) == is_whole:
            return known.view
        view = self._whole()
        if known.rows is None and not is_whole:
            return view
        values, weights, norms = view.points
        if is_whole:
            values, norms = quantize(view.points, self._route.scale, known.rows), norms[:0]
        else:
            values, norms = values.take(known.rows, axis=0), norms[known.rows] if len(norms) else norms
        points = as_points(values, weights if known.weights is None else known.weights, norms)
        kept = view.kept if known.rows is None else known.rows if view.kept is None else view.kept[known.rows]
        view = View(points, view.start, kept)
        if hop.candidates is not None:
            known.view = view
        return view

    def lists(self, hop: Hop) -> Lists:
        """Return the candidates of a hop from the end of the route."""
        assert hop.candidates is not None
        return lists_by(self._follow(len(self._route.hops) - 1), hop.candidates, hop.centres)

    def shortlists(self, hop: Hop) -> Lists:
        """Return the few of those candidates that are nearest to each row."""
        known = self._known
        if known.shortlists is None or known.shortlists[0] != hop.name:
            lists = self.lists(hop)
            nearest = shortlists(self.view(hop).points, lists, hop.centres, SHORTLIST)
            known.shortlists = hop.name, own_lists(nearest, lists.order, hop.centres)
        return known.shortlists[1]

    def recall(self, name: Name) -> Array | None:
        return self._known.labels.get(name)

    def keep(self, name: Name, labels: Array) -> None:
        """Leave these labels, and those at the end of the route, in the block's cache.

        Where memory is short the copy of the rows goes, since it is the largest part and the quickest to make again.
        """
        known, block, last = self._known, self._block, self._route.hops[-1].name
        known.labels = {last: known.labels[last], name: labels}
        if (room := self._workspace.cache_bytes_per_row * (block.stop - block.start)) < known.nbytes:
            known.view = None
            known.shortlists = known.shortlists if known.nbytes <= room else None
        block.cache[START] = known

    def _whole(self) -> View:
        return view_of(self._block, self._selection, self._workspace.shape)

    def _follow(self, last: int) -> Array:
        hop = self._route.hops[last]
        if (labels := self.recall(hop.name)) is None:
            if hop.candidates is None:
                labels = self._label(self.view(hop).points, hop.centres).copy()
            else:
                lists = lists_by(self._follow(last - 1), hop.candidates, hop.centres)
                labels = search(self.view(hop).points, lists, hop.centres).labels
            self._known.labels[hop.name] = labels
        return labels

    def _label(self, points: Points, centres: Array) -> Array:
        n_rows = self._selection.sample or self._workspace.shape.n_rows
        if 4 * len(centres) <= self._route.coreset.k and plain_work(n_rows, *centres.shape) <= _MOST_PLAIN_WORK:
            return measure_all(points, centres).labels
        labellers = Labellers.of(self._workspace, self._selection, START, on_cpu=True)
        labels: Array = labellers.get(centres, afresh=True, again=False).label(points).labels
        return labels

    def _draw(self, whole: View, size: int) -> None:
        known, coreset, weights, indexes = self._known, self._route.coreset, whole.points.weights, whole.indexes
        if known.shares is None:
            centres = as_centroids(coreset.centres, self._workspace.shape.dtype)
            shares = OnCpu.distances(whole.points, centres, self._label(whole.points, coreset.centres))
            with np.errstate(over="ignore", invalid="ignore"):  # infinity is certainty, and NaN has no weight
                shares *= coreset.per_square
                shares += coreset.per_weight
                known.shares = (shares * weights if len(weights) else shares).astype(np.float32)
            # A far row that has become a centre would look ordinary.
            sure = coreset.sure[slice(*np.searchsorted(coreset.sure, [self._block.start, self._block.stop]))]
            known.shares[np.searchsorted(indexes, sure)] = np.inf
        known.rows = np.flatnonzero(uniform((*coreset.name, _SAMPLE_KEY), indexes) / size < known.shares)
        chances = np.minimum(known.shares[known.rows].astype(np.float64) * size, 1)
        known.weights = (weights[known.rows] if len(weights) else 1) / chances


class Step(Record, frozen=True):
    name: Name
    centres: Array
    masses: Array | None  # for Hartigan's rule, after the first step


class AssignNearby(SummingPass, frozen=True):
    """The sums of the sample under `step`, less those under `previous`."""

    route: Route
    hop: Hop  # with the centres from which the iterations began; a row meets the few that were nearest in it
    step: Step
    previous: Step | None

    def processor(self, workspace: Workspace) -> Processor:
        return Labellers.of(workspace, self.selection, START, on_cpu=True).processor

    def tally(self, block: Block, workspace: Workspace, mapper: TallyMapper) -> None:
        searcher = Searcher(block, workspace, self.selection, self.route)
        lists, view = searcher.shortlists(self.hop), searcher.view(self.hop)

        def labels(step: Step) -> Array:
            if (known := searcher.recall(step.name)) is not None:
                return known
            if step.masses is None:  # the first step, by which the shortlists are ranked
                return lists.candidates[:, 0].copy()
            return search(view.points, lists, step.centres, step.masses).labels

        before, after = NO_LABELS if self.previous is None else labels(self.previous), labels(self.step)
        mapper.changed.append(mapper.move(block, view, before, after))
        searcher.keep(self.step.name, after)


class Appraisal(Record, frozen=True):
    """The fields of `Tallies`."""

    totals: Array
    priorities: Array
    winners: Array


class Appraise(Pass[Appraisal], frozen=True):
    """Takes one more hop, and measures its clusters."""

    answer_type: ClassVar[type] = Appraisal

    selection: Selection
    route: Route
    hop: Hop
    scale: float
    lotteries: int

    def mapper(self, workspace: Workspace) -> Mapper[Appraisal]:
        return _Appraiser(self, workspace)

    def combine(self, total: Appraisal, part: Appraisal) -> Appraisal:
        return Appraisal(*merge(*(Tallies(one.totals, one.priorities, one.winners) for one in (total, part))))


class _Appraiser:
    def __init__(self, work: Appraise, workspace: Workspace) -> None:
        self._work, self._workspace = work, workspace
        self._by_thread: dict[int, Tallies] = {}

    def add(self, block: Block) -> None:
        work, hop, thread = self._work, self._work.hop, threading.get_ident()
        if thread not in self._by_thread:
            self._by_thread[thread] = new_tallies(len(hop.centres), work.lotteries)
        searcher = Searcher(block, self._workspace, work.selection, work.route)
        lists, view = searcher.lists(hop), searcher.view(hop)
        found, indexes = search(view.points, lists, hop.centres), view.indexes
        draws = uniform((*hop.name, _LOTTERY_KEY), indexes)
        add_rows(self._by_thread[thread], found, view.points.weights, draws, indexes, work.scale)
        searcher.keep(hop.name, found.labels)

    def answer(self) -> Appraisal:
        total, *others = self._by_thread.values()
        for other in others:
            total = merge(total, other)
        return Appraisal(*total)


class NeighbourLists(Record, frozen=True):
    parts: list[tuple[int, Array]]  # each with its first centre


class FindNeighbours(Pass[NeighbourLists], frozen=True):
    """Finds each centre's nearest among the children near its parent. Blocks stand only for shares of the work."""

    answer_type: ClassVar[type] = NeighbourLists

    centres: Array
    in_use: Array  # the others are about to go, so they are nobody's neighbours
    parents_neighbours: Array
    firsts: Array  # the children of parent p are firsts[p] to firsts[p + 1]
    pool: int  # how many a centre looks at
    count: int

    def map(self, block: Block, workspace: Workspace) -> NeighbourLists:
        n_parents, n_rows = len(self.parents_neighbours), workspace.shape.n_rows
        edges = (round_up(row * n_parents // n_rows, _FEWEST_PARENTS) for row in (block.start, block.stop))
        share = range(n_parents)[slice(*edges)]
        return NeighbourLists(
            [self._find(share[at : at + _PARENTS_AT_ONCE]) for at in range(0, len(share), _PARENTS_AT_ONCE)]
        )

    def _find(self, parents: range) -> tuple[int, Array]:
        edges = self.firsts[parents.start : parents.stop + 1]
        pools = children_near(self.parents_neighbours, self.firsts, parents, self.pool, self.in_use)
        anchors = np.arange(len(parents), dtype=np.int32).repeat(np.diff(edges))
        lists = as_lists(anchors, pools)
        return int(edges[0]), shortlists(as_points(self.centres[edges[0] : edges[-1]]), lists, self.centres, self.count)

    def combine(self, total: NeighbourLists, part: NeighbourLists) -> NeighbourLists:
        return NeighbourLists(total.parts + part.parts)
