"""The `kmrt` command. Start at `app`, which lists the commands; `labelling` does the work of `fit` and `predict`.

`reporting`, `progress`, `logs` and `streams` tell the user what happens, and `exits` turns a failure into a status.
Each command imports what is heavy inside its function, so that `--help` is quick.
"""

import gc


def main() -> None:
    gc.set_threshold(50_000)  # imports make objects that all stay, and walking them is a tenth of a small fit
    from kmrt.cli.streams import protect_streams
    from kmrt.nodes.deploy.resources import conserve_address_space

    protect_streams()
    conserve_address_space()
    from kmrt.cli.app import run

    status = run()
    gc.freeze()  # or Python's last collections would walk the compiler's objects for a fifth of a small fit's time
    raise SystemExit(status)
