"""The protocol is all that masters, workers and clients share.

Start at `messages`. `connection`, `heartbeat` and `liveness` find a master and notice silence. `fingerprint` says
which jobs are the same, and `programs` refuses a node whose code differs.
"""
