"""Choosing k. Start at `program`, which fits each k in one job. `scores` measures the fits, and `choice` picks one."""
