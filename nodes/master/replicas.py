"""These rules say where a job's streamed blocks are kept, and which must be copied or may be dropped."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from kmrt.nodes.protocol.blocks import Blocks

Worker = TypeVar("Worker", bound=Hashable)


@dataclass(slots=True, eq=False)
class Holder:
    """The master knows this much of what one worker has of one job."""

    host: str
    held: Blocks = 0  # on its disk
    warm: Blocks = 0  # those that it last worked on
    draining: bool = False  # it still gives rows, but they count as no copy
    reported: bool = False  # it has told `reads` and `full`
    reads: bool = False  # it has the input's files, and so every block
    full: bool = False
    discarding: Blocks = 0  # it was told to drop these, and has not yet confirmed that


class Replicas(Generic[Worker]):
    """A block is kept in two places. A place is a host, or a worker while all that can take rows are on one host."""

    def __init__(self, all_blocks: Blocks, *, self_sufficient: bool) -> None:
        self.all, self._self_sufficient = all_blocks, self_sufficient
        self.holders: dict[Worker, Holder] = {}

    def report(self, worker: Worker, held: Blocks, reads: bool, full: bool) -> None:
        holder = self.holders[worker]
        holder.held, holder.discarding = held & self.all & ~holder.discarding, held & holder.discarding
        holder.reported, holder.reads, holder.full = True, reads, full

    def received(self, worker: Worker, block: int, kept: bool) -> None:
        holder = self.holders[worker]
        holder.discarding &= ~(1 << block)
        holder.held |= kept << block

    def lacks(self, worker: Worker, block: int) -> None:
        holder = self.holders[worker]
        holder.held &= ~(1 << block)
        holder.reads = False

    def has(self, holder: Holder) -> Blocks:
        return self.all if holder.reads else holder.held

    @property
    def available(self) -> Blocks:
        """These are the blocks that some worker can give."""
        return _once_and_twice(map(self.has, self.holders.values()))[0]

    @property
    def copies(self) -> int | None:
        """Return the fewest staying workers, up to two, that have any one block, or None if all read the input."""
        staying = [holder for holder in self.holders.values() if not holder.draining]
        if staying and all(holder.reads for holder in staying):
            return None
        return _once_and_twice(map(self.has, staying)).count(self.all)

    @property
    def has_room(self) -> bool:
        return bool(self._takers())

    def short(self, coming: Mapping[Worker, Blocks] = {}) -> Blocks:
        """Return the blocks that are in fewer than two places, and that another place could take.

        A job with a client needs that of its streamed blocks only, and a self-sufficient one of all.
        """
        places, lacking, wanted = self._places(coming), 0, self.all * self._self_sufficient
        for holder in self.holders.values():
            wanted |= holder.held
        for place in self._takers().values():
            lacking |= ~places[place]
        return wanted & lacking & ~_once_and_twice(places.values())[1]

    def source(self, block: int, *, reader: bool) -> Worker | None:
        """Return a worker that holds the block, or with `reader` one that can read it. Its owner may be too busy."""
        able = [worker for worker, one in self.holders.items() if (one.reads if reader else one.held >> block & 1)]
        return min(able, key=lambda worker: self.holders[worker].warm >> block & 1, default=None)

    def target(self, block: int, coming: Mapping[Worker, Blocks]) -> Worker | None:
        """Return the worker that should get one more copy of a block, if it needs one.

        A worker's second copies are spread over all the others, so that they share its work if it dies.
        """
        places = self._places(coming)
        if _once_and_twice(places.values())[1] >> block & 1:
            return None
        blocks_of = {worker: holder.held | coming.get(worker, 0) for worker, holder in self.holders.items()}
        beside = _once_and_twice(blocks for blocks in blocks_of.values() if blocks >> block & 1)[0]
        free = [
            worker
            for worker, place in self._takers().items()
            if self.holders[worker].reported and not (places[place] | self.holders[worker].discarding) >> block & 1
        ]
        return min(
            free, key=lambda one: ((blocks_of[one] & beside).bit_count(), blocks_of[one].bit_count()), default=None
        )

    def surplus(self) -> dict[Worker, Blocks]:
        """Take away the blocks that a worker does not work on and that are in two places without it."""
        dropped, once, twice, thrice = {}, 0, 0, 0
        for blocks in map(self.has, self.holders.values()):
            once, twice, thrice = once | blocks, twice | once & blocks, thrice | twice & blocks
        for worker, holder in self.holders.items():
            if spare := holder.held & thrice & ~holder.warm:
                holder.held ^= spare
                needed = spare & ~_once_and_twice(self._places({}).values())[1]
                holder.held |= needed
                if spare != needed:
                    dropped[worker] = spare ^ needed
                    holder.discarding |= dropped[worker]
        return dropped

    def _place_of(self) -> dict[Worker, Hashable]:
        staying = {worker: holder for worker, holder in self.holders.items() if not holder.draining}
        by_host = len({holder.host for holder in staying.values() if holder.reads or not holder.full}) > 1
        return {worker: holder.host if by_host else holder for worker, holder in staying.items()}

    def _takers(self) -> dict[Worker, Hashable]:
        holders = self.holders
        return {one: place for one, place in self._place_of().items() if holders[one].reads or not holders[one].full}

    def _places(self, coming: Mapping[Worker, Blocks]) -> dict[Hashable, Blocks]:
        places: dict[Hashable, Blocks] = {}
        for worker, place in self._place_of().items():
            places[place] = places.get(place, 0) | self.has(self.holders[worker]) | coming.get(worker, 0)
        return places


def _once_and_twice(sets: Iterable[Blocks]) -> tuple[Blocks, Blocks]:
    """Return the blocks that are in at least one of the sets, and those in at least two."""
    once = twice = 0
    for blocks in sets:
        once, twice = once | blocks, twice | once & blocks
    return once, twice
