"""Writing a result folder.

Start at `writer`, which takes a job's output. `folder` replaces one result by another safely, `tables` writes CSV and
Parquet, and `partition` sorts the rows by cluster. `description` records what the rows were like, and `traits` reads
from that what sets each cluster apart.
"""
