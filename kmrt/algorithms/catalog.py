"""Importing this registers every program that kmrt ships."""

from kmrt.algorithms import kmeans

__all__ = ["kmeans"]
