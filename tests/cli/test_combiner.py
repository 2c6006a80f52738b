import numpy as np

from tests.cli.traces import answer, events


def test_without_a_combiner_every_row_reaches_the_master_and_no_byte_changes(kmrt):
    rows = np.random.default_rng(0).random((500_000, 3), np.float32)  # two blocks
    np.save("rows.npy", rows)
    kmrt("fit rows.npy -k 4 --max-iter 3 --out mrc --events mrc.jsonl --workers 1")
    kmrt("fit rows.npy -k 4 --max-iter 3 --out mr --events mr.jsonl --no-combiner --workers 2")
    assert answer("mr") == answer("mrc")
    with_one, without = ([each["bytes_per_pass"] for each in events("iteration", f"{n}.jsonl")] for n in ("mrc", "mr"))
    assert len(without) == 3
    assert all(0 < size < 10_000 for size in with_one)
    assert all(1 <= size / (rows.nbytes + 4 * len(rows)) < 1.01 for size in without)
