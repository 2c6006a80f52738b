import numpy as np
import pyarrow as pa
import pytest

from kmrt.data.prepare.categories import Encoder
from kmrt.data.prepare.logarithm import expm1, log1p
from kmrt.errors import InputError


def test_the_logarithm_and_its_inverse_are_within_two_units_of_the_last_place():
    values = np.append(10.0 ** np.random.default_rng(0).uniform(-300, 100, 5000), np.arange(1000) / 7)
    assert np.allclose(log1p(values), np.log1p(values), rtol=4.5e-16, atol=0)
    assert np.allclose(expm1(np.log1p(values)), np.expm1(np.log1p(values)), rtol=4.5e-16, atol=0)
    assert np.isnan(log1p(np.array([-0.5, np.inf, np.nan]))).all()


def test_a_category_is_the_same_however_it_was_stored():
    learner = Encoder("a")
    codes = learner.encode(pa.array(["10", " 2 ", "NA", "TRUE", "2.0", "", "007"]))
    values, places = learner.values()
    assert (values, places[codes].tolist()) == (["2", "10", "007", "true", ""], [1, 0, 4, 3, 0, 4, 2])
    known = Encoder("a", values)
    assert known.encode(pa.array([2.0, None, 10.0, 7.0, 8.0, 8.0])).tolist() == [0, 4, 1, 2, -1, -1]
    assert known.encode(pa.array([True]).dictionary_encode()).tolist() == [3]
    assert "2 rows have a category that the model never met, such as '8'" in known.warning("a")
    with pytest.raises(InputError, match="over 1,000 different values"):
        learner.encode(pa.array(np.arange(5000)))
