"""Jobs on Dask arrays. Dask holds the rows and places the workers, and kmrt's own actors do the rest.

Start at `workers.open_chunks`. `source` reads the chunks, and `arrays` builds the lazy results.
"""
