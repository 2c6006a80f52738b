"""These are the arrays in which one thread works on a chunk of rows."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.yinyang.bounds import ROW
from kmrt.kernels.assign.yinyang.grouping import Groups
from kmrt.kernels.assign.yinyang.quantize import BATCH, Operand, new_operand
from kmrt.kernels.assign.yinyang.refine import CANDIDATE
from kmrt.kernels.assign.yinyang.scores import Scores, new_scores
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.rows import Array


class YinyangScratch(NamedTuple):
    """A *slot* is a row's position in the chunk."""

    rows: Array  # ROW (chunk,)
    scaled: Array  # float32 (BATCH, d padded to 16), or the whole chunk for float32 scores
    operand: Operand  # its floats are `scaled` itself, or the projections
    undecided: Array  # uint32 (chunk,): slots whose updated bounds overlap
    listed: Array  # uint16 (groups * (chunk + BATCH),): a list of slots for each group
    ends: Array  # int64 (groups,): where each list ends
    table: Scores
    candidates: Array  # CANDIDATE (span,)
    own_partials: Array  # float32 (BATCH, 16): the parts of E^2 from each row to its own centroid
    estimates: Array  # float32 (BATCH,): that E
    abs_errors: Array  # float32 (BATCH,)
    nodes: Array  # uint32 (BATCH,)
    counting: Array  # uint32 (BATCH,): 0, 1, 2...


def new_yinyang_scratch(chunk: int, columns: int, groups: Groups, bits: int, width: int | None) -> YinyangScratch:
    """`width` is that of the projections, if the rows are scored by them."""
    scaled = aligned_zeros((chunk if bits == 32 else BATCH, round_up(columns, 16)), np.float32)
    floats = aligned_zeros((len(scaled), width), np.float32) if width else scaled
    table = new_scores(groups.size)
    return YinyangScratch(
        rows=aligned_zeros((chunk,), ROW),
        scaled=scaled,
        operand=new_operand(floats, chunk, bits, are_rows=True),
        undecided=np.empty(chunk, np.uint32),
        listed=np.zeros(groups.n_groups * (chunk + BATCH), np.uint16),
        ends=np.empty(groups.n_groups, np.int64),
        table=table,
        candidates=np.zeros(table.span, CANDIDATE),
        own_partials=aligned_zeros((BATCH, 16), np.float32),
        estimates=aligned_zeros((BATCH,), np.float32),
        abs_errors=aligned_zeros((BATCH,), np.float32),
        nodes=np.empty(BATCH, np.uint32),
        counting=np.arange(BATCH, dtype=np.uint32),
    )
