"""Jobs on Dask arrays. Dask holds the rows and places the workers; kmrt's own actors do the rest."""
