"""The starts of a fit. Begin at `starts`. This module imports nothing, so that `--help` can list their names."""

INITS = ("auto", "k-means++", "random", "first", "density", "canopy")
