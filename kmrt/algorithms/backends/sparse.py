"""This is the processor for sparse rows. They are always worked on by the CPU."""

import queue
import threading
import weakref

from kmrt.algorithms.program import Block
from kmrt.algorithms.views import View
from kmrt.kernels.definition import Points, as_centroids
from kmrt.kernels.sparse.definition import Centroids, squared_distances, with_squares
from kmrt.kernels.sparse.labeller import SparseLabeller
from kmrt.kernels.sparse.sums import Accumulator, SparseSums, add_sums, changes_of_sums, new_accumulator, no_sums
from kmrt.kernels.sums import Grid
from kmrt.rows import Array


class OnSparseRows:
    name = "cpu"

    def __init__(self, row_type: str) -> None:
        self._row_type, self._lock = row_type, threading.Lock()
        self._squares: list[tuple[weakref.ref[Array], Array]] = []  # of centroids that somebody still holds

    def points(self, block: Block, view: View) -> Points:
        return view.points

    def labeller(self, centroids: Array, bytes_per_row: float, earlier: SparseLabeller | None) -> SparseLabeller:
        if earlier is not None:
            earlier.drop_panels()
        return SparseLabeller(self._measured(as_centroids(centroids, self._row_type)))

    def distances(self, points: Points, centroids: Array, labels: Array) -> Array:
        return squared_distances(points, self._measured(centroids), labels)

    def _measured(self, centroids: Array) -> Centroids:
        """Measuring centroids may cost more than a block does, so it is done once."""
        with self._lock:
            self._squares = [(known, squares) for known, squares in self._squares if known() is not None]
            found = [squares for known, squares in self._squares if known() is centroids]
            if found:
                return Centroids(centroids, found[0])
            measured = with_squares(centroids)
            self._squares.append((weakref.ref(centroids), measured.squares))
            return measured

    def sums(self, shape: tuple[int, int, int]) -> "_ThreadSums":
        return _ThreadSums(shape)


class _ThreadSums:
    """Each thread adds to a stack of sums that no other has at the time. Sums of like size are merged."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.shape = shape
        self._all: list[tuple[Accumulator, list[SparseSums]]] = []
        self._idle: queue.SimpleQueue[tuple[Accumulator, list[SparseSums]]] = queue.SimpleQueue()

    def move(self, points: Points, before: Array, after: Array, grid: Grid, touched: Array) -> int:
        try:
            accumulator, stack = held = self._idle.get_nowait()
        except queue.Empty:
            accumulator, stack = held = new_accumulator(points.values.n_columns, grid.limbs), []
            self._all.append(held)
        sums, n_moved = changes_of_sums(points, before, after, self.shape[0], grid, accumulator)
        while stack and len(stack[-1].columns) < 2 * len(sums.columns):
            sums = add_sums(stack.pop(), sums, accumulator)
        stack.append(sums)
        self._idle.put(held)
        return n_moved

    def take(self, clusters: Array) -> SparseSums:
        parts = sorted((sums for _, stack in self._all for sums in stack), key=lambda sums: len(sums.columns))
        for _, stack in self._all:
            stack.clear()
        total, *others = parts or [no_sums(*self.shape[:2])]
        for part in others:
            total = add_sums(part, total, self._all[0][0])
        return total
