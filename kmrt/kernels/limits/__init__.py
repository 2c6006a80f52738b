"""These kernels serve size limits: prices.py labels rows under prices, and flow.py finds the prices."""
