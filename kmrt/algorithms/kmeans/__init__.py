"""These modules fit k-means and label rows.

Begin at `programs`. `lloyd` iterates, stops and refills empty clusters on the master; `tally`, `labels` and `choosing`
are its passes on the workers. `memory` says how much room they all need.
"""
