"""The engine runs a program's passes on a master, workers and a client, wherever they are placed.

Start at `jobs.run_job`; `cluster` asks about a standing cluster. `master`, `worker` and `client` know each other only
through `protocol`, and `deploy` gives them real processes, sockets and disks.
"""
