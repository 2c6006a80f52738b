#!/usr/bin/env python3
"""Set kmrt up in .venv, with nothing but Python, then try it or test it.

python3 scripts/bootstrap.py sample           cluster a small table with two worker processes
python3 scripts/bootstrap.py test [ARGS...]   run the tests; ARGS go to pytest
python3 scripts/bootstrap.py install EXTRAS   only install, with extras such as test,lint
python3 scripts/bootstrap.py lowest           run a short test with the oldest versions that pyproject.toml allows
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
LOWEST = ROOT / "build" / "lowest"
LOWEST_EXTRAS = ("dask", "excel", "geotiff", "hdf5", "image", "plot")

# Handwritten digits by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository), as scikit-learn ships them.
WRITE_SAMPLE = """
import numpy, sklearn.datasets
digits = sklearn.datasets.load_digits()
numpy.savetxt("build/digits.csv", digits.data, "%d", ",", header=",".join(digits.feature_names), comments="")
"""


def run(program: str, *arguments: str, programs: Path = PROGRAMS) -> None:
    if status := subprocess.call([programs / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(extras: str = "") -> None:
    print(f"Installing kmrt in {PROGRAMS.parent} ...", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(PROGRAMS.parent, with_pip=True)
    target = f".[{extras}]" if extras else "."
    run("python", "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", target)


def test_lowest() -> None:
    """Install each dependency at its lower bound, in an environment of its own, and use each one once."""
    import tomllib  # an older Python must get as far as the message in `main`

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra in LOWEST_EXTRAS for line in project["optional-dependencies"][extra]]
    pins = [line.replace(">=", "==") for line in project["dependencies"] + extras]
    venv.create(LOWEST, clear=True, with_pip=True)
    programs, tools = LOWEST / PROGRAMS.name, ["hypothesis", "openpyxl", "pytest", "pytest-asyncio", "pytest-timeout"]
    run(
        "python", "-m", "pip", "install", "--quiet", "--no-compile", "--editable", ".", *pins, *tools, programs=programs
    )
    run("python", "-m", "pytest", "--disable-warnings", "tests/test_dependencies.py", programs=programs)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("kmrt needs Python 3.11 or later")
    command, arguments = sys.argv[1:2], sys.argv[2:]
    if command == ["sample"]:
        install()
        (ROOT / "build").mkdir(exist_ok=True)
        run("python", "-c", WRITE_SAMPLE)
        fit = ["fit", "build/digits.csv", "-k", "10", "--workers", "2", "--out", "build/digits", "--overwrite"]
        print(Path(".venv", PROGRAMS.name, "kmrt"), *fit, file=sys.stderr)
        run("kmrt", *fit)
    elif command == ["test"]:
        install("test")
        run("python", "-m", "pytest", "--numprocesses", "3", "--dist", "worksteal", *arguments)
    elif command == ["install"]:
        install(*arguments[:1])
    elif command == ["lowest"]:
        test_lowest()
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
