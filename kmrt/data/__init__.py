"""Files and arrays to row ranges; results to files."""
