"""These kernels find starts. Unlike `assign` they need not be exact, but every CPU gets the same bytes from them.

`greedy` is k-means++ and `settling` is Lloyd's iteration, both on a summary laid out by `strips`. `neighbours` and
`appraisal` search and measure the clusters that the default start grows.
"""
