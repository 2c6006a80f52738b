"""Pythons for Arm Linux under QEMU and for Windows under Wine, each with kmrt's dependencies."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PYTHON = "3.11"
PINS = (ROOT / "constraints.txt").read_text()
TEST_TOOLS = ["hypothesis", "pytest", "pytest-asyncio", "pytest-timeout"]
ARM_CPU = "neoverse-n1"  # it has NEON's dot product, and no SVE, like Apple silicon
PIPES = {"input": "", "capture_output": True, "text": True}  # Wine gives Python no standard streams that are files
WINE_TYPER = "typer==0.27.2"  # newer ones import pydantic, whose DLL needs a call that Wine 8 lacks


@dataclass(frozen=True)
class Python:
    """An interpreter that imports kmrt from this checkout."""

    command: list[str | Path]
    environment: dict[str, str]

    def run(self, *arguments: str | Path, **options: Any) -> subprocess.CompletedProcess:
        return subprocess.run([*self.command, *arguments], env=os.environ | self.environment, **options)


def _program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not installed: see docs/reference/platforms.md")


def _install_python(prefix: Path, platform: str, *others: str) -> None:
    create = ["create", "--yes", "--quiet", "--prefix", prefix, "--platform", platform, "--channel", "conda-forge"]
    subprocess.run([_program("micromamba"), *create, f"python={PYTHON}", *others], check=True)


def _install_wheels(site: Path, platform: str, pins: str) -> None:
    """Install the dependencies from outside, since pip would be slow under emulation."""
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    install = [_program("uv"), "pip", "install", "--quiet", "--only-binary", ":all:", "--constraint", "-"]
    target = ["--target", site, "--python-platform", platform, "--python-version", PYTHON]
    subprocess.run([*install, *target, *needs, *TEST_TOOLS], input=pins, text=True, check=True)


def native() -> Python:
    return Python([sys.executable], {"PYTHONPATH": str(ROOT)})


def _arm(folder: Path) -> Python:
    """Return Python for Arm Linux, which the first call installs in the folder."""
    prefix, site = folder / "python", folder / "python" / "lib" / f"python{PYTHON}" / "site-packages"
    if not (site / "numba").exists():
        _install_python(prefix, "linux-aarch64", "sysroot_linux-aarch64=2.28", "libstdcxx")
        _install_wheels(site, "aarch64-manylinux_2_28", PINS)
    # Python takes this script for itself, so the processes that it starts are emulated too.
    script, real = prefix / "bin" / "emulated", prefix / "bin" / f"python{PYTHON}"
    qemu = [_program("qemu-aarch64-static"), "-0", script, "-L", prefix / "aarch64-conda-linux-gnu" / "sysroot", real]
    if not script.exists():
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, qemu))} "$@"\n')
        script.chmod(0o755)
    # LLVM would take the CPU's name and features from /proc/cpuinfo, which under QEMU describes the host.
    target = {"QEMU_CPU": ARM_CPU, "NUMBA_CPU_NAME": ARM_CPU, "NUMBA_CPU_FEATURES": ""}
    places = {"PYTHONPATH": str(ROOT), "KMRT_CACHE_DIR": str(folder / "kernels")}
    return Python([script], target | places)


def _windows(folder: Path) -> Python:
    """Return Python for Windows, in a virtual environment, which the first call installs in the folder."""
    prefix, venv, wine = folder / "python", folder / "venv", _program("wine")
    environment = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEPATH": f"Z:{prefix / 'Library' / 'bin'};Z:{prefix}",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",  # Microsoft's own C library; no .NET and no browser
        "PYTHONPATH": f"Z:{ROOT}",
        "KMRT_CACHE_DIR": f"Z:{folder / 'kernels'}",
    }
    if not (venv / "Lib" / "site-packages" / "numba").exists():
        _install_python(prefix, "win-64")
        Python([wine, "winecfg"], environment).run("-v", "win10", check=True)
        base = Python([wine, prefix / "python.exe"], environment)
        base.run("-m", "venv", "--without-pip", f"Z:{venv}", check=True, **PIPES)
        pins = re.sub(r"(?m)^typer==.*", WINE_TYPER, PINS)
        _install_wheels(venv / "Lib" / "site-packages", "x86_64-pc-windows-msvc", pins)
    return Python([wine, venv / "Scripts" / "python.exe"], environment)


PLATFORMS = {"arm": _arm, "windows": _windows}


def python_for(platform: str, folder: Path) -> Python:
    return PLATFORMS[platform](folder.resolve() / platform)


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/platforms", help="keeps the Pythons and kernels")
    return parser
