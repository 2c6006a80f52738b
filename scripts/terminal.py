"""A `kmrt` command in a pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import termios
from collections.abc import Mapping
from pathlib import Path
from typing import Self

SILENCE_LIMIT_S = 120


class Terminal:
    def __init__(
        self, *arguments: str | Path, size: tuple[int, int] = (80, 24), environment: Mapping[str, str] = os.environ
    ) -> None:
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, size[::-1])
        shown = {"TERM": "xterm-256color", "COLUMNS": str(size[0]), "LINES": str(size[1])}
        command = [sys.executable, "-m", "kmrt", *arguments]
        self.process = subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=theirs, env={**environment, **shown}
        )
        os.close(theirs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def press(self, keys: str) -> None:
        os.write(self._ours, keys.encode())

    def read(self) -> bytes:
        """Empty once the command has ended."""
        if not select.select([self._ours], [], [], SILENCE_LIMIT_S)[0]:
            raise TimeoutError(f"nothing was written for {SILENCE_LIMIT_S} s")
        try:
            return os.read(self._ours, 1 << 16)
        except OSError:
            return b""

    def expect(self, text: str) -> None:
        seen = b""
        while text.encode() not in seen:
            if not (more := self.read()):
                raise EOFError(f"{text!r} never came, after {seen[-2000:]!r}")
            seen += more

    def finish(self) -> tuple[int, str]:
        """The exit status, and what was written on the way."""
        rest = b"".join(iter(self.read, b""))
        return self.process.wait(), rest.decode(errors="replace")
