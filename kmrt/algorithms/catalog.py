"""Importing this registers every program that kmrt ships, and those in the modules that KMRT_PROGRAMS names."""

import importlib
import os

from kmrt.algorithms import statistics
from kmrt.algorithms.bisecting import program as bisecting
from kmrt.algorithms.kmeans import programs as kmeans
from kmrt.algorithms.kmeans import start, top, update
from kmrt.algorithms.moving import program as moving
from kmrt.algorithms.sweep import program as sweep
from kmrt.errors import InputError

__all__ = ["bisecting", "kmeans", "moving", "start", "statistics", "sweep", "top", "update"]

for _module in os.environ.get("KMRT_PROGRAMS", "").replace(",", " ").split():
    try:
        importlib.import_module(_module)
    except ImportError as error:
        raise InputError(f"KMRT_PROGRAMS names {_module}, which cannot be imported: {error}") from None
