import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kmrt.kernels.totals import exact_total, round_total


@given(st.lists(st.floats(0, 1e300), max_size=40), st.integers(0, 40))
def test_a_total_is_the_exact_sum_rounded_once(terms, cut):
    parts = [exact_total(np.array(part, np.float64), np.empty(0)) for part in (terms[:cut], terms[cut:])]
    assert round_total(parts[0] + parts[1]) == math.fsum(terms)
