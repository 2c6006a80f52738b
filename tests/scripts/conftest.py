import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs a script as a user does. Its modules may be imported too."""
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(name, *arguments, status=0):
        done = subprocess.run([sys.executable, SCRIPTS / name, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
