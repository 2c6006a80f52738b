"""The kernels on an NVIDIA GPU. Every module but `presence` needs numba-cuda, which takes a second to import."""
