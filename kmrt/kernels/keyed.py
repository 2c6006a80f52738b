"""These random numbers depend on a key and an index alone. Rows are hashed here too."""

import numpy as np

from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.rows import Array

# The constants of SplitMix64 (Steele, Lea and Flood).
_STEP, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@inlined
def _mix(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * _FIRST
    word = (word ^ (word >> np.uint64(27))) * _SECOND
    return word ^ (word >> np.uint64(31))


@kernel
def _draw(key: Array, indexes: Array, drawn: Array) -> None:
    stream = np.uint64(0)
    for word in key:
        stream = _mix(stream + _STEP + word)
    for place in range(len(indexes)):
        top = np.int64(_mix(stream + np.uint64(indexes[place]) * _STEP) >> np.uint64(12))
        drawn[place] = (top + 0.5) * 2.0**-52


def uniform(key: tuple[int, ...], indexes: Array) -> Array:
    """Return one number strictly between 0 and 1 for each int64 index."""
    drawn = np.empty(len(indexes))
    _draw(np.array(key, np.uint64), readonly(indexes), drawn)
    return drawn


@inlined
def hash_cell(word: np.uint64, column: int) -> np.uint64:
    return _mix(word + np.uint64(column + 1) * _STEP)


@kernel
def _hash(words: Array, hashes: Array) -> None:
    for row in range(len(words)):
        total = np.uint64(0)
        for column in range(words.shape[1]):
            total += hash_cell(words[row, column], column)
        hashes[row] = total


def hash_rows(rows: Array) -> Array:
    """Equal float64 rows get equal hashes."""
    hashes = np.empty(len(rows), np.uint64)
    _hash((rows + 0.0).view(np.uint64), hashes)  # adding zero turns -0.0 into 0.0
    return hashes
