"""Exercises run side by side in processes, which share the cache and so compile each kernel once."""

import logging
import multiprocessing
import os
import signal
import threading
import time
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from rich.console import Console
from rich.progress import track

from kmrt.cli.warm.exercises import Exercise
from kmrt.errors import KmrtError
from kmrt.kernels.simd.cache import cache_folder, count_kernels, why_unwritable
from kmrt.nodes.deploy.resources import allowed_cpus, default_memory_bytes

_MOST_PROCESSES = 8  # more would mostly wait for each other's kernels
_PROCESS_BYTES = 1 << 30


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _begin() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _exercise(exercise: Exercise) -> None:
    logging.getLogger("kmrt.compile").disabled = True
    with warnings.catch_warnings(action="ignore"):  # the fits are cut short
        exercise()


def run_exercises(exercises: list[Exercise], processes: int | None) -> None:
    if failure := why_unwritable():
        raise KmrtError(f"{failure}: set KMRT_CACHE_DIR to a folder that can")
    began_s, before, console = time.monotonic(), count_kernels(), Console(stderr=True)
    processes = processes or max(1, min(allowed_cpus(), _MOST_PROCESSES, default_memory_bytes() // _PROCESS_BYTES))
    context = multiprocessing.get_context("spawn")
    try:
        with ProcessPoolExecutor(processes, context, _begin) as pool:
            done, hidden = pool.map(_exercise, exercises), not console.is_terminal
            try:
                list(track(done, "Compiling", len(exercises), console=console, transient=True, disable=hidden))
            except KeyboardInterrupt:  # the pool would wait for the exercises under way
                for process in multiprocessing.active_children():
                    process.kill()
                raise
    except BrokenExecutor as error:
        raise KmrtError("a compiling process was killed; if memory is short, give fewer --processes") from error
    print(f"Compiled {count_kernels() - before} kernels in {time.monotonic() - began_s:.0f} s, into {cache_folder()}.")
