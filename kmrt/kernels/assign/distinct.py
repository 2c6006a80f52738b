"""Only the first of equal centroids can be a label, and the others would tie with it, so they can be left out."""

import numpy as np

from kmrt.kernels.assign import tuning
from kmrt.rows import Array

_HASH_FACTOR = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


def first_indexes(centroids: Array) -> Array:
    """Return the index of the first of each value, in order. A repeat stays in if another value has its hash."""
    k, words = len(centroids), np.ascontiguousarray(centroids).view(np.uint32)
    factors = np.full(words.shape[1], _HASH_FACTOR, np.uint64).cumprod()
    shift = np.uint64(k.bit_length())
    keys = np.einsum("ij,j->i", words, factors) >> shift << shift | np.arange(k, dtype=np.uint64)
    keys.sort()
    hashes, order = keys >> shift, keys & (np.uint64(1) << shift) - np.uint64(1)
    alike = np.flatnonzero(hashes[1:] == hashes[:-1])
    earlier, later = order[alike], order[alike + 1]
    is_first = np.ones(k, bool)
    is_first[later[(words[earlier] == words[later]).all(axis=1)]] = False
    return np.flatnonzero(is_first).astype(np.int32)


def distinct_indexes(centroids: Array) -> Array | None:
    """Return `first_indexes`, or None unless a good many centroids repeat."""
    k, columns = centroids.shape
    if centroids.size < tuning.MIN_CELLS_TO_DEDUPLICATE:
        return None
    digests = np.sort(np.einsum("ij,j->i", centroids, np.sqrt(np.arange(2, 2 + columns, dtype=centroids.dtype))))
    if np.count_nonzero(digests[1:] != digests[:-1]) >= tuning.MAX_DISTINCT_SHARE * k:
        return None  # this is quick, but a large column can hide the others
    firsts = first_indexes(centroids)
    return firsts if len(firsts) <= tuning.MAX_DISTINCT_SHARE * k else None
