"""Files that hold arrays: `binary` for .npy and its kin, `npz`, `safetensors` and `hdf5`.

Each opens a file as a `StoredArray`, and `table` joins those into one table. `layout` reads rows that lie in a file as
they would in memory, and `unpacked` keeps those that had to be decoded.
"""
