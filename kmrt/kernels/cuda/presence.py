"""The driver itself is asked whether this machine can run the GPU kernels, so that numba-cuda is not imported."""

import ctypes
import importlib.util
import os
import sys

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def find_gpus() -> tuple[int, list[str]]:
    """Return how many GPUs can be used and, if none, all that is missing."""
    count, missing = _ask_driver()
    if importlib.util.find_spec("numba_cuda") is None:
        return 0, [*missing, "the package numba-cuda is not installed (it comes with kmrt's extra `cuda`)"]
    return count, missing


def _ask_driver() -> tuple[int, list[str]]:
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        return 1, []
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return 0, [f"no NVIDIA driver is installed ({_DRIVER} was not found)"]
    count = ctypes.c_int(0)
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        return 0, [f"the NVIDIA driver finds no GPU (its status is {status}; see nvidia-smi and CUDA_VISIBLE_DEVICES)"]
    return count.value, []
