"""The CPU's definition, error bounds and limb split are compiled for the GPU from the same source.

That source is written on a few vector primitives. Here their names are bound to scalar forms.
"""

import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numpy as np
from numba import config, cuda

from kmrt.kernels import assign, definition, sums
from kmrt.kernels.simd.jit import Function

SIMULATED = bool(config.ENABLE_CUDASIM)


def kernel(function: Callable[..., None]) -> Any:
    """Compile without link-time optimisation, so that the PTX that the tests inspect is the PTX that runs."""
    return cuda.jit(function) if SIMULATED else cuda.jit(lto=False)(function)


def device_function(function: Function) -> Function:
    return function if SIMULATED else cast(Function, cuda.jit(device=True, forceinline=True)(function))


@device_function
def _where(condition: bool, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


@device_function
def _float_bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


# NVIDIA's compilers fuse a plain product into the sum that follows it, but never one that names its rounding.
mul: Callable[[Any, Any], Any] = operator.mul if SIMULATED else cuda.libdevice.dmul_rn
# In the simulator's Python, math.sqrt would turn float32 into float64.
sqrt: Callable[[Any], Any] = np.sqrt if SIMULATED else math.sqrt

_SCALAR_FORMS = {"mul": mul, "sqrt": sqrt, "where": _where, "float_bits": _float_bits, "to_float64": np.float64}


def _for_gpu(inlined: Function) -> Function:
    source = inlined.py_func  # type: ignore[attr-defined]
    return device_function(cast(Function, FunctionType(source.__code__, source.__globals__ | _SCALAR_FORMS)))


squared_distance = _for_gpu(definition.squared_distance)
scale_factor = _for_gpu(assign.scale_factor)
abs_error_of = _for_gpu(assign.abs_error_of)
lower_bound = _for_gpu(assign.lower_bound)
upper_bound = _for_gpu(assign.upper_bound)
split_limb = _for_gpu(sums.split_limb)
