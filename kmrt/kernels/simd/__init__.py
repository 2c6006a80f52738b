"""The CPU's kernels are written with these tools, none of which knows of k-means.

Start at vectors.py, the SIMD type, and jit.py, whose `kernel` and `inlined` compile a function. cpu.py chooses sizes
for the instruction set, and cache.py keeps the machine code. The rest are operations on vectors and arrays.
"""
