"""Prints the PTX of every kernel as JSON. A process of its own, as the tests' process has the simulator instead."""

import json
import sys
from types import SimpleNamespace

import numpy as np
from numba import cuda, typeof
from numba.cuda import dispatcher

from kmrt.kernels.assign import choose_frame
from kmrt.kernels.cuda import device
from kmrt.kernels.definition import Points
from kmrt.kernels.sums import Grid


def examples(row_type):
    def array(dtype, axes=1):
        return np.zeros((2,) * axes, dtype)

    points, centroids = Points(array(row_type, 2), array("f8"), array("f8")), array("f8", 2)
    frame = choose_frame(centroids, np.dtype(row_type), False, None)
    scaled, abs_errors, labels, sums = array("f4", 2), array("f4"), array("i4"), array("i8", 3)
    scores = device.TopTwo(scaled, scaled, array("i4", 2))
    return {
        "scale_rows": (points, frame, scaled, abs_errors),
        "score": (scaled, scaled, 1, scores),
        "decide": (points, centroids, frame, scaled, abs_errors, scaled, 1, scores, labels),
        "measure": (points, centroids, labels, array("f8")),
        "move": (points, labels, Grid(array("f8"), 1.0, 1), sums),
        "take": (sums, array("i8"), array("i8")),
    }


def main():
    # numba-cuda asks the current GPU about a device function even when it is told what to compile for.
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    kernels = {name: value for name, value in vars(device).items() if isinstance(value, dispatcher.CUDADispatcher)}
    kernels = {name: value for name, value in kernels.items() if not value.targetoptions["device"]}
    built, seen = [], set()
    for build in sys.argv[1:]:
        row_type, major = build.split(":")
        for name, kernel in kernels.items():
            signature = tuple(map(typeof, examples(row_type)[name]))
            if (name, signature, major) not in seen:
                seen.add((name, signature, major))
                ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=(int(major), 0))
                built.append({"kernel": name, "rows": row_type, "target": f"sm_{major}0", "ptx": ptx})
    json.dump(built, sys.stdout)


if __name__ == "__main__":
    main()
