"""The master queues jobs, runs their programs and shares out their passes.

Start at `master`, which admits workers and drops silent ones. `run` drives one job: `stepper` advances its program,
`schedule` and `balance` assign its blocks, and `pacing`, `backpressure`, `checkpoints` and `relay` regulate it.
`durable_state` and `snapshots` hold what outlasts a restart.
"""
