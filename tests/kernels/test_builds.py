import pytest

from kmrt.kernels.simd import cpu
from tests.kernels.builds import digest
from tests.kernels.interpreter import python


@pytest.mark.parametrize(("name", "lanes"), [("haswell", 8), ("generic", 4)])
@pytest.mark.long
def test_other_builds_give_the_same_bytes(name, lanes):
    if lanes > cpu.REGISTER_LANES:
        pytest.skip("this CPU cannot run AVX2")
    printed = python("-m", "tests.kernels.builds", NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="").stdout
    assert printed.split() == [str(lanes), digest()]
