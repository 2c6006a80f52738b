"""Finding out whether a column of ids repeats, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.rows import Array

ODD = np.uint64(0x9E3779B97F4A7C15)
PIECE_ROWS = 1 << 16


def _mixed(words: Array) -> Array:
    """Scramble 64-bit words, so that different ones stay different."""
    for _ in range(2):
        words = (words ^ words >> np.uint64(32)) * ODD
    words ^= words >> np.uint64(32)
    return words


def _hashes(ids: Any) -> Array:
    """Return 64 bits for each id. Text is hashed eight bytes at a time, with no loop in Python."""
    if pa.types.is_integer(ids.type) and not ids.null_count:
        return _mixed(np.from_dlpack(ids).astype(np.uint64))
    if ids.type != pa.string() or ids.null_count:
        return _mixed(np.array([hash(repr(value)) for value in ids.to_pylist()]).astype(np.uint64))
    offsets = np.frombuffer(ids.buffers()[1], np.int32)[ids.offset :][: len(ids) + 1].astype(np.int64)
    content = bytes(memoryview(ids.buffers()[2] or b"")[offsets[0] : offsets[-1]]) + bytes(8)
    word_at = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    lengths = np.diff(offsets)
    n_words = lengths // 8 + 1
    firsts = np.cumsum(n_words) - n_words
    within = 8 * (np.arange(n_words.sum()) - np.repeat(firsts, n_words))
    words = word_at[np.repeat(offsets[:-1] - offsets[0], n_words) + within]
    end_mark = np.uint64(1) << (8 * (lengths % 8)).astype(np.uint64)
    words[firsts + n_words - 1] = words[firsts + n_words - 1] & end_mark - np.uint64(1) | end_mark
    sums: Array = np.add.reduceat(_mixed(words + within.astype(np.uint64) * ODD), firsts)
    return sums


def repeats(read_ids: Callable[[], Iterator[Any]], n_rows: int, memory_bytes: int) -> bool:
    """Compare hashes, a share of them in each pass. Two that collide cost only the use of these ids."""
    n_passes = 16 * n_rows // max(memory_bytes, 1 << 20) + 1
    for share in range(n_passes):
        kept = []
        for ids in read_ids():
            for start in range(0, len(ids), PIECE_ROWS):
                hashes = _hashes(ids[start : start + PIECE_ROWS])
                kept.append(hashes if n_passes == 1 else hashes[hashes % np.uint64(n_passes) == share])
        ordered = np.concatenate(kept)
        ordered.sort()
        if (ordered[1:] == ordered[:-1]).any():
            return True
    return False
