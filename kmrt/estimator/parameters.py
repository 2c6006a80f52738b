"""The estimators' parameters are checked and converted here."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state, check_scalar

from kmrt.data.arrays import as_rows, unmasked
from kmrt.rows import Array


def whole_number(value: object, name: str, least: int = 1) -> int:
    """Check a parameter that counts something."""
    return int(check_scalar(value, name, Integral, min_val=least, max_val=2**64 - 1))


def as_start(centroids: Any) -> Array:
    return as_rows(check_array(unmasked(centroids), dtype=(np.float64, np.float32), input_name="init"))


def as_seed(random_state: Any) -> int:
    """Draw a seed. An integer is the seed itself, as with `kmrt fit --seed`."""
    if isinstance(random_state, Integral):
        return whole_number(random_state, "random_state", least=0)
    chance = random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state)
    return int.from_bytes(chance.bytes(4), "little")
