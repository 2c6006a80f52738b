import numpy as np
import pytest

from kmrt.data.arrays import ArraySource
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.nodes.protocol.records import Job
from kmrt.nodes.worker.block_cache import BlockCache
from kmrt.rows import HUGE_PAGE_BYTES
from tests.nodes.toys import table

BLOCK_BYTES = 10 * 3 * 4


class Disk(ArraySource):
    reads = 0

    def read(self, start, stop):
        self.reads += 1
        return super().read(start, stop)


def scan(budget_bytes, cache_bytes):
    """The reads, and the caches rebuilt, in a pass after the first."""
    disk = Disk(table(100))
    disk.resident = False
    job = Job(id="job", title="", program_name="", program=None, shape=shape_of(disk), block_rows=10)
    cache = BlockCache(job, lambda job: disk, lambda job: "cpu", pytest.fail)
    for _ in range(3):
        disk.reads = rebuilt = 0
        cache.prepare((1 << 10) - 1, budget_bytes, last_pass=False)
        for index in range(10):
            block = cache.take(index, None)
            block.load()
            rebuilt += "bounds" not in block.cache
            block.cache["bounds"] = np.zeros(cache_bytes, np.uint8)
            cache.give_back(block)
            assert cache.used_bytes <= budget_bytes
    return disk.reads, rebuilt


@pytest.mark.parametrize(
    ("budget_bytes", "reads", "rebuilt"),
    [(10 * (BLOCK_BYTES + 20), 0, 0), (200 + 4 * BLOCK_BYTES, 6, 0), (200, 10, 0), (60, 10, 7), (0, 10, 10)],
)
def test_rows_give_way_to_caches_and_what_fits_stays(budget_bytes, reads, rebuilt):
    assert scan(budget_bytes, 20) == (reads, rebuilt)


def test_a_large_cache_is_charged_for_its_padding():
    assert scan(10 * HUGE_PAGE_BYTES, HUGE_PAGE_BYTES) == (10, 5)
