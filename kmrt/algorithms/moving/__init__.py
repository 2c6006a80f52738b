"""`kmrt moving` clusters points in motion at one moment after another.

Begin at `program`. `passes` works out where the points stand, and measures their clusters.
"""
