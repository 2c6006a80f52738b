"""The device that a user asks for becomes the one that a worker uses. Nothing here changes a result.

A request is `auto`, `cpu` or `cuda`; `auto:N` and `cuda:N` name a GPU by its index.
"""

import logging
import re
import threading
from typing import TYPE_CHECKING, Any

from kmrt.algorithms.program import Program, Shape, Workspace
from kmrt.errors import InputError

if TYPE_CHECKING:
    from kmrt.kernels.cuda.gpu import Gpu

# Estimates for each CPU thread that a GPU would replace, as no GPU has been timed. The first pays for importing,
# compiling and the self-check; the second for the calls that each block costs.
JOB_OPERATIONS = 2_000_000_000_000
BLOCK_OPERATIONS = 200_000_000
_TYPICAL_ITERATIONS = 20

_REQUEST = re.compile(r"cpu|(auto|cuda)(?::([0-9]{1,3}))?")
_REPLACED = "GPU %d cannot be used, so the CPU takes its place: %s"

_log = logging.getLogger("kmrt.device")
_opening = threading.Lock()
_opened: dict[tuple[str, str], "Gpu | None"] = {}  # by device and type of rows; None once it has failed


def _parse(request: str) -> tuple[str, int | None]:
    if not isinstance(request, str) or (match := _REQUEST.fullmatch(request)) is None:
        raise InputError(f"device must be auto, cpu, cuda or cuda:INDEX, not {request!r}")
    return match[1] or "cpu", None if match[2] is None else int(match[2])


def _find_gpus() -> tuple[int, list[str]]:
    from kmrt.kernels.cuda.presence import find_gpus

    return find_gpus()


def check_device(request: str, here: bool = True) -> None:
    """Unless the work is to be done `here`, only the name is checked."""
    kind, index = _parse(request)
    if kind != "cuda" or not here:
        return
    count, missing = _find_gpus()
    if missing:
        raise InputError(f"device {request} cannot be used: {', and '.join(missing)}")
    if (index or 0) >= count:
        raise InputError(f"device {request} cannot be used: the last GPU here is cuda:{count - 1}")


def deal_devices(request: str, n_workers: int) -> list[str]:
    """Return a request for each worker on this machine, so that no two share a GPU."""
    kind, index = _parse(request)
    if kind == "cpu" or index is not None:
        return [request] + ["cpu"] * (n_workers - 1)
    count = _find_gpus()[0] if kind == "cuda" else n_workers
    return [f"{kind}:{number}" if number < count else "cpu" for number in range(n_workers)]


def choose_device(request: str, program: Program[Any], shape: Shape, threads: int) -> str:
    """Return `Workspace.device` for a job. A GPU that failed in an earlier job gets a new self-check."""
    kind, index = _parse(request)
    if kind == "cpu" or shape.sparse:
        return "cpu"
    if kind == "auto" and not (_is_big(program, shape, threads) and (index or 0) < _find_gpus()[0]):
        return "cpu"
    with _opening:
        for key in [key for key, gpu in _opened.items() if gpu is None or gpu.failure]:
            del _opened[key]
    return f"cuda:{index or 0}"


def _is_big(program: Program[Any], shape: Shape, threads: int) -> bool:
    per_row = program.operations_per_row(shape) / threads
    passes = min(getattr(program, "max_iter", 1), _TYPICAL_ITERATIONS)
    return per_row * shape.n_rows * passes >= JOB_OPERATIONS and per_row * program.block_rows(shape) >= BLOCK_OPERATIONS


def gpu_of(workspace: Workspace) -> "Gpu | None":
    """Return the workspace's GPU, if it has one that passed its self-check and has not failed since."""
    if workspace.device == "cpu":
        return None
    key = workspace.device, workspace.shape.dtype
    with _opening:
        gpu = _opened[key] if key in _opened else _open(*key)
        if gpu and gpu.failure:
            _log.info(_REPLACED, gpu.index, gpu.failure)
            gpu = None
        _opened[key] = gpu
    return gpu


def _open(device: str, row_type: str) -> "Gpu | None":
    index = _parse(device)[1] or 0
    _log.info("Compiling kernels for GPU %d, and checking them against the CPU's", index)
    try:
        from kmrt.kernels.cuda.selfcheck import open_checked

        return open_checked(index, row_type)
    except Exception as error:  # the import, the driver and NVIDIA's compilers each have errors of their own
        _log.info(_REPLACED, index, " ".join(str(error).split()))
        return None
