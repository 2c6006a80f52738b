"""The master, worker and client actors."""
