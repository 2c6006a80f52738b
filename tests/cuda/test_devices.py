import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kmrt.algorithms.backends.devices import check_device, choose_device, deal_devices
from kmrt.algorithms.kmeans.programs import Fit, Predict
from kmrt.algorithms.program import Shape
from kmrt.errors import InputError
from kmrt.kernels.cuda import presence

BIG = Fit(k=4096), Shape(100_000_000, 128, "float32")


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(presence, "_ask_driver", lambda: (2, []))


def without_a_gpu(*arguments):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)


def test_cuda_without_a_gpu_exits_2_and_says_what_is_missing(tmp_path):
    np.save(tmp_path / "rows.npy", np.eye(3))
    done = without_a_gpu("-m", "kmrt", "fit", tmp_path / "rows.npy", "-k2", "--device=cuda", "--out", tmp_path / "out")
    assert done.returncode == 2 and "NVIDIA driver" in done.stderr and "Traceback" not in done.stderr


def test_the_gpu_check_does_not_pass_without_one():
    done = without_a_gpu(Path(__file__).parents[2] / "scripts/check_gpu.py")
    assert done.returncode == 2 and "NVIDIA driver" in done.stderr


def test_auto_without_a_gpu_never_imports_numba_cuda():
    done = without_a_gpu(
        "-c",
        "import sys; from kmrt.algorithms import program; from kmrt.algorithms.backends import devices;"
        "from kmrt.algorithms.kmeans.programs import Fit;"
        "print(devices.choose_device('auto', Fit(k=4096), program.Shape(10**9, 128, 'float32'), 1));"
        "print([name for name in ('numba.cuda', 'cuda') if name in sys.modules])",
    )
    assert done.stdout.split() == ["cpu", "[]"], done.stderr


def test_a_missing_package_is_named(two_gpus, monkeypatch):
    monkeypatch.setattr(presence.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="numba-cuda is not installed"):
        check_device("cuda")
    assert choose_device("auto", *BIG, 1) == "cpu"
    check_device("cuda", here=False)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cpu:0", "CUDA", "", None, 0])
def test_bad_names(name):
    with pytest.raises(InputError, match="device must be"):
        check_device(name)


def test_a_gpu_is_chosen_by_index(two_gpus):
    check_device("cuda:1")
    assert choose_device("cuda:1", Fit(k=2), Shape(10, 2, "float32"), 1) == "cuda:1"
    with pytest.raises(InputError, match="the last GPU here is cuda:1"):
        check_device("cuda:2")


@pytest.mark.parametrize(
    ("asked", "chosen"),
    [
        ("auto", ["cuda:0", "cuda:1", "cpu"]),
        ("cuda", ["cuda:0", "cuda:1", "cpu"]),
        ("cuda:1", ["cuda:1", "cpu", "cpu"]),
        ("cpu", ["cpu", "cpu", "cpu"]),
    ],
)
def test_one_worker_for_each_gpu(two_gpus, asked, chosen):
    assert [choose_device(request, *BIG, 4) for request in deal_devices(asked, 3)] == chosen


@pytest.mark.parametrize(
    ("job", "shape", "threads"),
    [
        pytest.param(Fit(k=4096), Shape(10_000, 128, "float32"), 1, id="few rows"),
        pytest.param(Fit(k=10), Shape(10**10, 3, "float32"), 1, id="little work in a block"),
        pytest.param(*BIG, 256, id="many threads"),
        pytest.param(Predict(centroids=np.zeros((4096, 128))), Shape(10**6, 128, "float32"), 1, id="one pass"),
    ],
)
def test_auto_leaves_to_the_cpu_what_would_not_gain(two_gpus, job, shape, threads):
    assert choose_device("auto", job, shape, threads) == "cpu"
