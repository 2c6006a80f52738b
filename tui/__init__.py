"""The dashboard is drawn from the event stream alone.

Begin at `view`, which folds events into what is known, and `app`, which lays out the panels. `figure` is `kmrt plot`.
"""
