import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs a script as a user does."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(name, *arguments, status=0):
        command = [sys.executable, "-m", f"scripts.{name}", *map(str, arguments)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
