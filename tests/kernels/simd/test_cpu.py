import platform

import pytest

from kmrt.kernels.simd.cpu import emits_sdot, usable_features
from tests.kernels.interpreter import python

PRODUCTS = """
import numpy as np
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.products import add_int16_products
from kmrt.kernels.simd.vectors import load, store

@kernel
def add_squares(words):
    store(words, 0, add_int16_products(load(words, 0, 16), load(words, 0, 16), load(words, 0, 16)))

words = np.full(16, 3, np.int32)
add_squares(words)
print(words[-1])
"""


@pytest.mark.parametrize(
    ("name", "features", "usable"),
    [
        ("haswell", "", {"avx2", "f16c"}),
        ("haswell", "-avx2", {"f16c"}),
        ("x86-64-v3", "-f16c", {"avx2"}),
        ("x86-64-v4", "", {"avx2", "f16c", "avx512bw"}),
        ("haswell", "+avx2,-avx", set()),
        ("generic", "+avx2,+avx512bw,+avx512vnni,-avx512f", {"avx2"}),
        ("znver4", "+avx2,+avx512bw,+avx512vnni,-avxvnni", {"avx2", "avx512bw", "avx512vnni"}),
    ],
)
def test_a_feature_that_is_turned_off_outranks_the_name(name, features, usable):
    assert usable_features(name, features) == usable


@pytest.mark.skipif(
    platform.machine() not in ("aarch64", "arm64"), reason="LLVM compiles for this machine's kind alone"
)
@pytest.mark.parametrize(
    ("name", "features", "emits"),
    [
        ("apple-m1", "", True),
        ("generic", "+dotprod", True),
        ("neoverse-n1", "-dotprod", False),
        ("cortex-a72", "", False),
    ],
)
def test_the_dot_product_is_known_by_name_or_by_feature(name, features, emits):
    assert emits_sdot(name, features) == emits


@pytest.mark.skipif(platform.machine() != "x86_64", reason="haswell is an x86 CPU")
def test_a_haswell_without_avx2_compiles(tmp_path):
    (tmp_path / "products.py").write_text(PRODUCTS)
    variables = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "-avx2", "KMRT_CACHE_DIR": str(tmp_path)}
    assert python(tmp_path / "products.py", **variables).stdout == "12\n"
