import numpy as np
import pytest

from kmrt.kernels.assign import PairLabeller
from kmrt.kernels.definition import as_points
from tests.kernels.hard_rows import KINDS, defined_squares, hard_rows


def check_pairs(kind, dtype, seed):
    rng = np.random.default_rng(seed)
    rows = hard_rows(kind, rng, (500, rng.choice([1, 3, 16, 37])), dtype)
    centres = rows[:40].astype(np.float32 if dtype in ("float32", "float16") else np.float64)
    children, before = rng.integers(0, 40, (40, 2), np.int32), rng.integers(0, 40, 500, np.int32)
    chosen, labels = np.flatnonzero(rng.random(500) < 0.7), before.copy()
    PairLabeller(centres, dtype, cosine=False).step(as_points(rows), chosen, children, labels)
    pairs = children[before[chosen]]
    sides = np.take_along_axis(defined_squares(rows[chosen], centres), pairs, axis=1).argmin(axis=1)
    before[chosen] = pairs[np.arange(len(pairs)), sides]
    np.testing.assert_array_equal(labels, before)


@pytest.mark.parametrize("kind", KINDS)
def test_the_chosen_rows_take_the_nearer_child_by_the_definition(kind):
    for seed in range(8):
        check_pairs(kind, "float64", seed)
