"""These are the kernels on an NVIDIA GPU. Every module but `presence` needs numba-cuda, which is slow to import.

Start at operations.py, which offers what the CPU does. It launches the kernels of device.py on the streams of gpu.py.
shared.py compiles the CPU's arithmetic for the GPU, and selfcheck.py compares the two before a job.
"""
