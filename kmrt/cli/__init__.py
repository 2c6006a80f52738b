"""The `kmrt` command. Each command imports what is heavy inside its function, so that `--help` is quick."""


def main() -> None:
    from kmrt.cli.app import run

    raise SystemExit(run())
