"""A worker maps a pass over its blocks of rows.

Start at `worker`. `execution` runs one task on threads. `block_cache` keeps rows and bounds within the budget that
`memory` sets, and `spill` puts streamed rows on disk.
"""
