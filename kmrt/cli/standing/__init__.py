"""These commands run and manage a standing cluster.

Start at `commands`. `detaching` leaves a fit there and fetches its result, and `reports` words what the cluster says.
"""
