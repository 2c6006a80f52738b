import re
import shlex
import signal
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from kmrt.cli.app import app, run
from kmrt.cli.options import size_in_bytes

COMMANDS = typer.main.get_command(app).commands
MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "cli.md"


def test_version(kmrt):
    assert kmrt("--version").out == f"kmrt {version('kmrt')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_the_help_parse(kmrt, name):
    examples = kmrt(name, "--help").out.partition("Examples:")[2].replace("\\\n", "").strip().splitlines()
    assert examples
    for example in examples:
        program, command, *arguments = shlex.split(example[example.index("kmrt") :].partition("|")[0], comments=True)
        assert (program, command) == ("kmrt", name)
        COMMANDS[name].make_context(name, list(arguments))
        if name == "launch":
            job, *job_arguments = arguments[arguments.index("--") + 1 :]
            COMMANDS[name].commands[job].make_context(job, job_arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_has_every_option(kmrt, name):
    options = kmrt(name, "--help").out.partition("Examples:")[0]
    assert set(re.findall(r"--[a-z-]+", options)) <= set(re.findall(r"--[a-z-]+", MANUAL.read_text()))


def test_a_misspelling_gets_a_suggestion(kmrt):
    assert "'fit'" in kmrt("fitt", status=2).err
    error = kmrt("fit a.csv -k 2 --out result --wokers 2", status=2).err
    assert "--workers" in error
    assert "kmrt fit --help" in error


def test_the_shell_can_complete_options(kmrt, monkeypatch, capsys):
    monkeypatch.setenv("_KMRT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "kmrt fit --met")
    monkeypatch.setenv("COMP_CWORD", "2")
    with pytest.raises(SystemExit):
        kmrt("")
    assert capsys.readouterr().out.split() == ["--metric"]


def test_sizes():
    assert [size_in_bytes(text) for text in ("512M", "1.5g", "2 GiB", "64kB")] == [1 << 29, 3 << 29, 1 << 31, 1 << 16]


def test_a_signal_while_the_commands_are_being_built_gives_no_traceback(monkeypatch):
    monkeypatch.setattr("typer.main.get_command", lambda _: signal.raise_signal(signal.SIGTERM))
    assert run(["--version"]) == 130
