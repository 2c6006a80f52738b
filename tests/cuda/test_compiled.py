"""What NVIDIA's compilers make of the kernels. This needs the extra `cuda`, and no GPU."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from cuda.bindings import nvjitlink

HAS_COMPILERS = any(metadata.distributions(name="nvidia-nvvm"))
pytestmark = [pytest.mark.long, pytest.mark.skipif(not HAS_COMPILERS, reason="needs `bootstrap.py install cuda`")]

BUILDS = ["float32:8", "float32:9", "float16:8", "float64:9", "uint8:8", "int8:9"]
KERNELS = {"scale_rows", "score", "decide", "measure", "move", "take"}


@pytest.fixture(scope="module")
def built():
    command = [sys.executable, Path(__file__).with_name("compiled.py"), *BUILDS]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "0"})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assemble(build):
    """The report of ptxas, which is part of the linker that numba-cuda uses."""
    options, ptx = [f"-arch={build['target']}", "-Xptxas=-v", "-verbose"], build["ptx"].encode()
    linker = nvjitlink.create(len(options), options)
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), build["kernel"])
    nvjitlink.complete(linker)
    report = bytearray(nvjitlink.get_info_log_size(linker))
    nvjitlink.get_info_log(linker, report)
    nvjitlink.destroy(linker)
    return report.decode()


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_every_kernel_assembles_with_no_spills(built, target):
    builds = [build for build in built if build["target"] == target and build["rows"] == "float32"]
    assert {build["kernel"] for build in builds} == KERNELS
    for build in builds:
        assert f".target {target}" in build["ptx"]
        report = assemble(build)
        # A stack frame would mean that the tile of totals is in memory rather than in registers.
        assert re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report) == ["0"] * 3, report
        assert max(map(int, re.findall(r"(\d+) bytes smem", report))) <= 48 << 10


def test_the_filter_works_in_float32_alone(built):
    for build in built:
        if build["kernel"] == "score":
            assert build["ptx"].count("fma.rn.f32") >= 64
            assert ".f64" not in build["ptx"]


def test_nothing_that_reaches_a_result_is_fused_or_can_be(built):
    builds = [build for build in built if build["kernel"] in ("decide", "measure", "move")]
    assert len(builds) == 3 * len(BUILDS)
    for build in builds:
        # ptxas may fuse a `mul` that has no rounding mode.
        products = set(re.findall(r"\b(?:fma|mad|mul|div|rcp)\.[\w.]*f64", build["ptx"]))
        assert products == {"mul.rn.f64", "div.rn.f64"}, (build["kernel"], build["rows"])


def test_the_error_bounds_get_the_arithmetic_that_they_assume(built):
    for build in built:
        assert not re.findall(r"\.ftz|\.approx", build["ptx"]), build["kernel"]
