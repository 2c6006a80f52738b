"""A set of blocks is the bits of an int."""

import bisect
from collections.abc import Iterator

Blocks = int


def each(blocks: Blocks) -> Iterator[int]:
    while blocks:
        lowest = blocks & -blocks
        yield lowest.bit_length() - 1
        blocks ^= lowest


def first(blocks: Blocks, count: int) -> Blocks:
    if blocks.bit_count() <= count:
        return blocks
    end = bisect.bisect_left(range(blocks.bit_length()), count, key=lambda end: (blocks & (1 << end) - 1).bit_count())
    return blocks & (1 << end) - 1
