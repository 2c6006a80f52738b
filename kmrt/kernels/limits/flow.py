"""The cheapest way to share rows among clusters within limits, by successive shortest paths over the clusters.

An *arc* is a cluster that a row may take. An *edge* from one cluster to another is a heap of the moves between them, so
a search costs nothing for each row. Each cluster also passes a *quota* between its limits to one more node, the sink.
Every row is always on its cheapest arcs under the prices, which are the dual solution. The sink's price is 0, so a
cluster has a price above 0 only at its upper limit, and below 0 only at its lower one.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.limits.heap import EMPTY, Pool, as_int, new_pool, pop, push
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.rows import Array

_SOURCE, _TARGET, _HEAP, _NEXT = range(4)  # of an edge
_N_MOVES, _N_EDGES = range(2)
_QUOTA = as_int(-1)  # in place of a move, on a step to or from the sink
_ROUNDING, _LEAST_COST = 2.0**-52, 2.0**-900


class Arcs(NamedTuple):
    """The arcs of row r are firsts[r] to firsts[r + 1]."""

    firsts: Array  # int64
    clusters: Array  # int32
    costs: Array  # for each unit of load
    flows: Array  # int64: how much of the row's load the cluster has


class Limits(NamedTuple):
    """Each cluster has int64 limits on the load that it takes from the rows."""

    lows: Array
    highs: Array


class _Graph(NamedTuple):
    heaps: Pool
    moves: Array  # int32 (entries, 3): the row, and the arcs that it would leave and take
    edges: Array  # int32 (any, 4)
    first_edges: Array  # int32 (k,)
    slots: Array  # int32: a hash table of the edges
    counts: Array


class _Search(NamedTuple):
    """Each array has a place for every cluster, and then for the sink."""

    frontier: Pool
    nodes: Array  # of the frontier's entries
    distances: Array
    reached: Array
    parents: Array
    steps: Array  # the move from the parent
    excesses: Array
    quotas: Array
    least_cost: float  # of a step


@inlined
def _edge(graph: _Graph, source: int, target: int) -> int:
    """Return the edge between two clusters, which is made if need be."""
    slot = source * 40503 + target * 92821
    while True:
        slot = (slot + 1) & (len(graph.slots) - 1)
        edge = as_int(graph.slots[np.uint64(slot)])
        if edge == EMPTY:
            break
        if graph.edges[np.uint64(edge), _SOURCE] == source and graph.edges[np.uint64(edge), _TARGET] == target:
            return edge
    edge = as_int(graph.counts[_N_EDGES])
    graph.counts[_N_EDGES] += 1
    graph.edges[edge, _SOURCE], graph.edges[edge, _TARGET] = source, target
    graph.edges[edge, _HEAP], graph.edges[edge, _NEXT] = EMPTY, graph.first_edges[source]
    graph.slots[slot] = graph.first_edges[source] = edge
    return edge


@inlined
def _add_moves(graph: _Graph, arcs: Arcs, row: int, held: int) -> bool:
    """Add the moves of a row from the arc that it has just taken, and return whether there was room."""
    first, stop, move = arcs.firsts[row], arcs.firsts[row + 1], graph.counts[_N_MOVES]
    if move + stop - first > len(graph.moves):
        return False
    for arc in range(first, stop):
        if arc != held:
            edge = np.uint64(_edge(graph, arcs.clusters[np.uint64(held)], arcs.clusters[np.uint64(arc)]))
            at, key = np.uint64(move), arcs.costs[np.uint64(arc)] - arcs.costs[np.uint64(held)]
            graph.moves[at, 0], graph.moves[at, 1], graph.moves[at, 2] = row, held, arc
            graph.edges[edge, _HEAP] = push(graph.heaps, graph.edges[edge, _HEAP], move, key)
            move += 1
    graph.counts[_N_MOVES] = move
    return True


@inlined
def _relax(search: _Search, frontier: int, used: int, node: int, other: int, cost: float, step: int) -> tuple[int, int]:
    """Return the frontier, and how many of its entries are used. Only rounding can make a cost negative."""
    distance, at = search.distances[np.uint64(node)] + max(cost, search.least_cost), np.uint64(other)
    if not distance < search.distances[at]:
        return frontier, used
    search.distances[at], search.parents[at], search.steps[at], search.nodes[used] = distance, node, step, other
    return push(search.frontier, frontier, used, distance), used + 1


@inlined
def _shortest_paths(graph: _Graph, arcs: Arcs, limits: Limits, prices: Array, search: _Search) -> float:
    """Search from every node with an excess, and return the distance to the farthest that lacks load, or -1."""
    sink, frontier, used, lacking, farthest = len(prices), EMPTY, as_int(0), 0, -1.0
    for node in range(sink + 1):
        search.distances[node], search.reached[node], search.parents[node] = np.inf, False, EMPTY
        lacking += search.excesses[node] < 0
        if search.excesses[node] > 0:
            search.distances[node], search.nodes[used] = 0.0, node
            frontier, used = push(search.frontier, frontier, used, 0.0), used + 1
    while frontier != EMPTY and lacking:
        node, frontier = search.nodes[frontier], pop(search.frontier, frontier)
        if search.reached[node]:
            continue
        search.reached[node] = True
        if search.excesses[node] < 0:
            lacking, farthest = lacking - 1, search.distances[node]
        if node == sink:
            for cluster in range(sink):
                if search.quotas[cluster] > limits.lows[cluster]:
                    frontier, used = _relax(search, frontier, used, node, cluster, prices[cluster], _QUOTA)
            continue
        if search.quotas[node] < limits.highs[node]:
            frontier, used = _relax(search, frontier, used, node, sink, -prices[node], _QUOTA)
        edge, here = graph.first_edges[node], search.distances[node]
        while edge != EMPTY:
            at = np.uint64(edge)
            other, move = np.uint64(graph.edges[at, _TARGET]), as_int(graph.edges[at, _HEAP])
            edge = graph.edges[at, _NEXT]
            gap = prices[other] - prices[node]
            if move == EMPTY or here + (graph.heaps.keys[np.uint64(move)] + gap) >= search.distances[other]:
                continue  # the move may be stale, but no other is cheaper
            while move != EMPTY and not arcs.flows[np.uint64(graph.moves[np.uint64(move), 1])]:  # the row has left
                move = graph.edges[at, _HEAP] = pop(graph.heaps, move)
            if move != EMPTY:
                cost = graph.heaps.keys[np.uint64(move)] + gap
                frontier, used = _relax(search, frontier, used, node, as_int(other), cost, move)
    return farthest


@inlined
def _augment(graph: _Graph, arcs: Arcs, limits: Limits, search: _Search, target: int) -> bool:
    """Send what the path to `target` can still carry, and return whether there was room for the rows' new moves."""
    sink, amount, node, has_room = len(limits.lows), -search.excesses[target], target, True
    while search.parents[node] != EMPTY and amount:
        parent, step = search.parents[node], search.steps[node]
        if step != _QUOTA:
            amount = min(amount, arcs.flows[graph.moves[step, 1]])
        elif node == sink:
            amount = min(amount, limits.highs[parent] - search.quotas[parent])
        else:
            amount = min(amount, search.quotas[node] - limits.lows[node])
        node = parent
    amount = min(amount, search.excesses[node])
    if amount <= 0:
        return True
    search.excesses[node] -= amount
    search.excesses[target] += amount
    node = target
    while search.parents[node] != EMPTY:
        parent, step = search.parents[node], search.steps[node]
        if step != _QUOTA:
            taken = as_int(graph.moves[step, 2])
            if not arcs.flows[taken]:
                has_room &= _add_moves(graph, arcs, as_int(graph.moves[step, 0]), taken)
            arcs.flows[taken] += amount
            arcs.flows[graph.moves[step, 1]] -= amount
        elif node == sink:
            search.quotas[parent] += amount
        else:
            search.quotas[node] -= amount
        node = parent
    return has_room


@kernel
def _solve(graph: _Graph, arcs: Arcs, loads: Array, limits: Limits, prices: Array, search: _Search) -> bool:
    """Return whether the graph had room for all the moves, and that many searches were enough."""
    sink, excesses, has_room = len(prices), search.excesses, True
    for row in range(len(loads)):
        best, least, unplaced = arcs.firsts[row], np.inf, loads[row]
        for arc in range(np.uint64(arcs.firsts[row]), np.uint64(arcs.firsts[row + 1])):
            priced = arcs.costs[arc] + prices[np.uint32(arcs.clusters[arc])]
            best, least = as_int(arc) if priced < least else best, min(priced, least)
            unplaced -= arcs.flows[arc]
        arcs.flows[best] += unplaced
        for held in range(arcs.firsts[row], arcs.firsts[row + 1]):
            if arcs.flows[np.uint64(held)]:
                excesses[arcs.clusters[held]] += arcs.flows[held]
                if not _add_moves(graph, arcs, row, held):
                    return False
    for cluster in range(sink):
        low, high, price = limits.lows[cluster], limits.highs[cluster], prices[cluster]
        search.quotas[cluster] = high if price > 0 else low if price < 0 else min(max(excesses[cluster], low), high)
        excesses[cluster] -= search.quotas[cluster]
        excesses[sink] -= excesses[cluster]

    searches = 0
    while True:
        farthest = _shortest_paths(graph, arcs, limits, prices, search)
        if farthest < 0:
            break
        for cluster in range(sink):
            prices[cluster] += min(search.distances[sink], farthest) - min(search.distances[cluster], farthest)
        for node in range(sink + 1):
            if excesses[node] < 0 and search.reached[node]:
                has_room &= _augment(graph, arcs, limits, search, node)
        searches += 1
        has_room &= searches < len(graph.moves)
        if not has_room:
            break
    for cluster in range(sink):  # rounding must not leave a price that would set another quota
        if search.quotas[cluster] < limits.highs[cluster]:
            prices[cluster] = min(prices[cluster], 0.0)
        if search.quotas[cluster] > limits.lows[cluster]:
            prices[cluster] = max(prices[cluster], 0.0)
    return has_room


def _room(n_moves: int, k: int, least_cost: float) -> tuple[_Graph, _Search]:
    n_edges = min(n_moves, k * k)
    graph = _Graph(
        new_pool(n_moves),
        np.empty((n_moves, 3), np.int32),
        np.empty((n_edges, 4), np.int32),
        np.full(k, EMPTY, np.int32),
        np.full(2 << n_edges.bit_length(), EMPTY, np.int32),
        np.zeros(2, np.int64),
    )
    n_entries = n_edges + 3 * k + 1
    reached, integers = np.empty(k + 1, np.bool_), np.zeros((4, k + 1), np.int64)
    nodes, (parents, steps, excesses, quotas) = np.empty(n_entries, np.int64), integers
    search = _Search(new_pool(n_entries), nodes, np.empty(k + 1), reached, parents, steps, excesses, quotas, least_cost)
    return graph, search


def solve(arcs: Arcs, loads: Array, limits: Limits, prices: Array) -> Array | None:
    """Change the flows and prices in place, until the limits hold at the least cost.

    What flows there are must be on each row's cheapest arcs; the rest of its load is put there. If the limits cannot be
    met with these arcs, return a mask of the clusters from which no arc leads out, though they hold too much.
    """
    n_moves, least_cost = 2 * len(arcs.costs) + 1, 0.0
    while True:
        graph, search = _room(n_moves, len(prices), least_cost)
        if _solve(graph, arcs, loads, limits, prices, search):
            return search.reached[:-1] if search.excesses.any() else None
        # Paths that tie may pass a sliver of a heavy row to and fro for ever. A cost for each step favours the path of
        # fewest steps, which must end (Edmonds and Karp).
        n_moves, least_cost = 2 * n_moves, max(4 * least_cost, float(np.abs(prices).max()) * _ROUNDING, _LEAST_COST)


class Placed(NamedTuple):
    labels: Array  # int32: the cluster with most of the row's load
    costs: Array
    tied: Array  # another of its arcs is no dearer, so the prices alone may not give that label


@kernel
def _read(arcs: Arcs, prices: Array, placed: Placed) -> None:
    for row in range(len(placed.labels)):
        first, stop = np.uint64(arcs.firsts[row]), np.uint64(arcs.firsts[row + 1])
        held, as_cheap = first, 0
        for arc in range(first, stop):
            held = np.uint64(arc) if arcs.flows[arc] > arcs.flows[held] else held
        priced = arcs.costs[held] + prices[arcs.clusters[held]]
        for arc in range(first, stop):
            as_cheap += arcs.costs[arc] + prices[np.uint32(arcs.clusters[arc])] <= priced
        placed.labels[row], placed.costs[row], placed.tied[row] = arcs.clusters[held], arcs.costs[held], as_cheap > 1


def read_placed(arcs: Arcs, prices: Array) -> Placed:
    """Return where the flows put each row."""
    placed = Placed(*(np.empty(len(arcs.firsts) - 1, dtype) for dtype in (np.int32, np.float64, np.bool_)))
    _read(arcs, prices, placed)
    return placed
