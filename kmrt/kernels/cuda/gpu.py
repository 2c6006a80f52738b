"""A worker's threads share one GPU: its context, its streams and its memory."""

import contextlib
import itertools
import queue
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike

from kmrt.kernels.cuda.device import TILE
from kmrt.kernels.cuda.shared import SIMULATED
from kmrt.rows import Array

# The simulator runs a thousand threads a second, so it gets sizes that tiny inputs reach.
FULL_GRID = 2 if SIMULATED else 2048  # thread blocks that keep a large GPU busy
PINNED_BYTES = 512 if SIMULATED else 2 << 20

_CHANNELS = 4
_RESERVED_SHARE = 0.2  # of the GPU's memory: for centroids, sums and the rows that stream
_LAUNCHING = threading.Lock()  # held only to queue a kernel, or to compile it

warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")  # other streams fill the GPU


class DeviceError(Exception):
    """The GPU's part in a task is lost."""


class Channel:
    """This is a stream, with its pinned double buffer and its scratch arrays. One thread at a time has it."""

    def __init__(self) -> None:
        self._stream = cuda.stream()
        self._buffers = itertools.cycle([(cuda.pinned_array(PINNED_BYTES, np.uint8), cuda.event()) for _ in range(2)])
        self._scratch: dict[str, Any] = {}

    def launch(self, kernel: Any, grid: int | tuple[int, int], *arguments: Any) -> None:
        with _LAUNCHING:
            kernel[grid, TILE, self._stream](*arguments)

    def launch_over(self, kernel: Any, count: int, *arguments: Any) -> None:
        """Launch a kernel whose threads stride over `count` items."""
        self.launch(kernel, min(-(-count // TILE), FULL_GRID), *arguments)

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """Return an array at least this large on each axis, which is valid until the name is next asked for."""
        held = self._scratch.get(name)
        if held is None or any(has < needs for has, needs in zip(held.shape, shape, strict=True)):
            held = self._scratch[name] = cuda.device_array(shape, dtype)
        return held

    def send(self, name: str, array: Array) -> Any:
        """Copy an array to scratch memory, flattened."""
        return self._fill(self.scratch(name, (array.size,), array.dtype)[: array.size], array)

    def upload(self, array: Array) -> Any:
        flat = self._fill(cuda.device_array(array.size, array.dtype), array)
        return flat.reshape(array.shape) if array.size else flat

    def _fill(self, target: Any, array: Array) -> Any:
        """One buffer is filled while the other is on its way."""
        flat, step = array.reshape(-1), PINNED_BYTES // array.itemsize
        for start in range(0, len(flat), step):
            piece = flat[start : start + step]
            buffer, sent = next(self._buffers)
            pinned = buffer[: piece.nbytes].view(piece.dtype)
            sent.synchronize()
            pinned[:] = piece
            target[start : start + len(piece)].copy_to_device(pinned, stream=self._stream)
            sent.record(self._stream)
        return target

    def download(self, source: Any, count: int) -> Array:
        array = np.empty(count, source.dtype)
        source[:count].copy_to_host(array, stream=self._stream)
        self.finish()
        return array

    def finish(self) -> None:
        self._stream.synchronize()


class Gpu:
    def __init__(self, index: int) -> None:
        self.index, self._context = index, cuda.gpus[index]
        self.failure = ""  # after one, every call fails
        self._idle: queue.SimpleQueue[Channel] = queue.SimpleQueue()
        with self._context:
            if not SIMULATED:
                for owner in cuda.current_context(), cuda.current_context().memory_manager:
                    _free_under(self._context, owner.deallocations)
            for _ in range(_CHANNELS):
                self._idle.put(Channel())

    @contextlib.contextmanager
    def channel(self) -> Iterator[Channel]:
        """All that is queued on it has finished when the `with` ends, so other channels may use the results."""
        channel = self._idle.get()
        try:
            if self.failure:
                raise DeviceError
            with self._context:  # a context is current for one thread, and that thread may be the user's
                yield channel
                channel.finish()
        except Exception as error:
            self.failure = self.failure or f"{type(error).__name__}: {' '.join(str(error).split())}"
            raise DeviceError(f"GPU {self.index} failed with {self.failure}") from error
        finally:
            self._idle.put(channel)

    def has_room(self) -> bool:
        """Return whether rows that have just arrived may stay."""
        with self.channel():
            free_bytes, total_bytes = cuda.current_context().get_memory_info()
        return bool(free_bytes >= _RESERVED_SHARE * total_bytes)


def _free_under(context: Any, pending: Any) -> None:
    """numba-cuda frees in batches, on whichever thread drops an array. That thread may have no context, and after a
    device error every free fails; neither should print a traceback."""

    def clear() -> None:
        with contextlib.suppress(Exception), context:
            type(pending).clear(pending)

    pending.clear = clear
