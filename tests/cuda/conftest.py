import sys

import numpy as np
import pytest
from numba.core import config

from kmrt.algorithms.backends import devices

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]  # the extra `cuda` is for Linux


def _shared_array(memory, shape, dtype):
    """The simulator's own looks and then stores, so now and then two threads get different arrays."""
    return memory._allocations.setdefault(sys._getframe(1).f_lineno, np.empty(shape, dtype))


@pytest.fixture
def simulator(monkeypatch):
    """numba's CUDA simulator is GPU 0. Import kmrt.kernels.cuda only under this: the first import decides for good."""
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    config.reload_config()
    from numba import cuda

    monkeypatch.setattr(cuda.simulator.kernelapi.FakeCUDAShared, "array", _shared_array)
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)  # the simulator spins at each barrier until it is made to yield
    yield
    sys.setswitchinterval(interval_s)


@pytest.fixture
def unopened(simulator, monkeypatch):
    """The GPU has had no self-check yet, and what happens to it stays in this test."""
    monkeypatch.setattr(devices, "_opened", {})


@pytest.fixture
def gpu(simulator):
    from kmrt.kernels.cuda.gpu import Gpu

    return Gpu(0)


@pytest.fixture
def launches(simulator, monkeypatch):
    """The names of the kernels launched so far."""
    from kmrt.kernels.cuda.gpu import Channel

    names, launch = [], Channel.launch

    def record(channel, kernel, *arguments):
        names.append(kernel.__name__)
        launch(channel, kernel, *arguments)

    monkeypatch.setattr(Channel, "launch", record)
    return names
