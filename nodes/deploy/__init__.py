"""Deployment puts nodes in threads, processes and ranks, and gives them the real machine.

Start at `placement`. `pool` starts local workers, `serving` runs a standing node, and `launch` and `ranks` work under
mpirun or srun. `wiring`, `environment`, `resources` and `hooks` reach the machine and the process.
"""
