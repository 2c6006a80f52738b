"""The master queues jobs, runs their programs and shares out their passes.

Start at `master`, which admits workers and drops silent ones. `job_table` takes jobs from submission to end. `queue`
decides which one runs, `replicas` and `relay` where its rows go, and `dispatcher` carries that out. `run` drives one
job: `stepper` advances its program, `schedule` and `balance` assign its blocks, and `pacing`, `backpressure` and
`checkpoints` regulate it. `durable_state` and `snapshots` hold what outlasts a restart, and `mirror` shares it.
"""
