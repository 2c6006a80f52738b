"""A first fit compiles in parallel. While it compiles its start, helper processes compile its iterations."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.profile import centroid_type
from kmrt.algorithms.program import Program, Shape
from kmrt.kernels import rehearsal
from kmrt.kernels.simd.cache import is_first_use
from kmrt.nodes.deploy.placement import Placement

_LEAST_LIMIT_BYTES = 1 << 30  # the default limit leaves as much again free, and a helper takes under 300 MB
_rehearsed: set[str] = set()


def _is_first(use: str) -> bool:
    is_new = use not in _rehearsed  # so that a process asks the disk once
    _rehearsed.add(use)
    return is_new and is_first_use(rehearsal.__name__, use)


def _may_start_helpers(placement: Placement) -> bool:
    """Helpers must not take CPUs or memory that the user has withheld, nor start a frozen application again."""
    is_local = not placement.masters and not placement.group
    has_room = placement.memory_bytes is None and placement.limit_bytes >= _LEAST_LIMIT_BYTES
    return is_local and has_room and placement.reading_threads > 1 and not getattr(sys, "frozen", False)


@contextlib.contextmanager
def compiling_ahead(program: Program[Any], shape: Shape, placement: Placement) -> Iterator[None]:
    """Run helpers within the block, if this is the cache's first fit of such rows. They only fill the cache."""
    with contextlib.ExitStack() as stack:
        if isinstance(program, Fit) and not shape.sparse:
            case = rehearsal.Case(shape.dtype, centroid_type(shape).name, shape.n_rows, shape.n_columns, program.k)
            names = rehearsal.rehearsals_for(case)
            if _is_first(" ".join([shape.dtype, *names])) and _may_start_helpers(placement):
                n_helpers = placement.reading_threads - 1
                for name in names[:n_helpers]:
                    with contextlib.suppress(OSError):
                        stack.callback(stack.enter_context(_start_helper(name, case)).kill)
                for name in names[n_helpers:]:  # now, or this process would only wait for the helpers
                    rehearsal.REHEARSALS[name](case)
        yield


def _start_helper(name: str, case: rehearsal.Case) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-m", rehearsal.__name__, name, json.dumps(case)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment)
