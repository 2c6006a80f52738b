"""This is a small actor runtime on asyncio, in memory and over ZeroMQ. It knows nothing of jobs.

Start at `system`, which has mailboxes, supervision and timers. `host` runs a system on a thread, and `threads` runs
slow work beside it. `network` is the interface to other processes, which `sockets`, `resolver` and `wire` make real.
"""
