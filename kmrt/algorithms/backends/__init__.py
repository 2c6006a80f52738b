"""A pass computes on the CPU or on a GPU, with the same result.

Begin at `processors`, which has what the two have in common. `devices` chooses one, and `gpu` is the GPU's side.
`sparse` takes the CPU's place for sparse rows.
"""
