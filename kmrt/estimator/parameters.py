"""The estimators' parameters are checked and converted here."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import check_array, check_random_state, check_scalar

from kmrt.data.arrays import as_rows, unmasked
from kmrt.errors import InputError
from kmrt.rows import Array

Init = str | ArrayLike | Callable[..., ArrayLike]
Chance = int | np.random.RandomState | np.random.Generator | None


def check_algorithm(algorithm: str) -> None:
    """Both of scikit-learn's algorithms give the same clusters, so either name will do."""
    if algorithm not in ("lloyd", "elkan"):
        raise InputError(f"algorithm must be 'lloyd' or 'elkan', not {algorithm!r}")


def whole_number(value: object, name: str, least: int = 1) -> int:
    """Check a parameter that counts something."""
    return int(check_scalar(value, name, Integral, min_val=least, max_val=2**64 - 1))


def as_size(value: object, name: str) -> float | None:
    """Check a limit on the clusters' sizes."""
    return None if value is None else float(check_scalar(value, name, Real, min_val=0))


def as_start(centroids: Any) -> Array:
    dense = centroids.toarray() if issparse(centroids) else unmasked(centroids)
    return as_rows(check_array(dense, dtype=(np.float64, np.float32), input_name="init"))


def as_seed(random_state: Any) -> int:
    """Draw a seed. An integer is the seed itself, as with `kmrt fit --seed`."""
    if isinstance(random_state, Integral):
        return whole_number(random_state, "random_state", least=0)
    chance = random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state)
    return int.from_bytes(chance.bytes(4), "little")


def as_chance(seed: int) -> np.random.RandomState:
    """Return what a function of the user's takes as its `random_state`."""
    return np.random.RandomState(np.random.MT19937(seed))
