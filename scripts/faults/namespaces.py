"""Hosts on one machine: a network namespace for each node, on one bridge that can cut and drop."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from kmrt.cli.cluster import LocalCluster

ISOLATE = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
SUBNET = "10.77.0"
PORT = 5555
_INSIDE = "KMRT_ISOLATED_PID"


def run(command: str, given: str | None = None) -> str:
    return subprocess.run(shlex.split(command), input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def isolate() -> None:
    """Start this script afresh in namespaces of its own, which end with it. The machine's network is never touched."""
    if os.environ.pop(_INSIDE, None) != str(os.getpid()):
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
        os.execvpe("unshare", [*ISOLATE, *sys.orig_argv], os.environ | {_INSIDE: str(os.getpid()), "PATH": path})
    run("mount -t tmpfs none /run")  # where `ip netns` keeps its names


class Switch:
    """Each host's port bears its name. This process has an address too, which no fault touches."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self.addresses = {host: f"{SUBNET}.{number}" for number, host in enumerate(hosts, 1)}
        run("ip link add switch up type bridge")
        run(f"ip address add {SUBNET}.254/24 dev switch")
        for host, address in self.addresses.items():
            run(f"ip netns add {host}")
            # With one segment at a time, a packet is what a cable carries, and not a bundle of 64 KB.
            run(f"ip link add {host} master switch up type veth peer name eth0 gso_max_segs 1 netns {host}")
            run(f"ip -n {host} -batch -", f"address add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n")
        self.heal()

    def cut_off(self, side: Iterable[str]) -> None:
        """Silently drop all that passes between these hosts and the others."""
        ports = "{" + ", ".join(f'"{host}"' for host in side) + "}"
        self._filter(f"iifname {ports} oifname != {ports} drop", f"oifname {ports} iifname != {ports} drop")

    def lose(self, percent: int) -> None:
        self._filter("counter", f"numgen random mod 100 < {percent} counter drop")

    def losses(self) -> tuple[int, int]:
        """Count the packets since `lose`, and those of them that were dropped."""
        rules = [entry["rule"] for entry in json.loads(run("nft --json list ruleset"))["nftables"] if "rule" in entry]
        sent, dropped = (part["counter"]["packets"] for rule in rules for part in rule["expr"] if "counter" in part)
        return sent, dropped

    def heal(self) -> None:
        self._filter()

    def _filter(self, *rules: str) -> None:
        chain = "\n".join(["type filter hook forward priority 0", *rules])
        run("nft --file -", f"flush ruleset\ntable bridge faults {{\nchain passing {{\n{chain}\n}}\n}}\n")


class SeparateHosts(LocalCluster):
    """Each node has its own address and host name, and only the client sees into the folder `private`."""

    def __init__(self, folder: Path, masters: int, workers: int, private: Path) -> None:
        super().__init__(folder, 0, workers, master_args=["--bind", f"tcp://0.0.0.0:{PORT}"])
        master_names = [f"master-{index + 1}" for index in range(masters)]
        self.switch = Switch([*master_names, *(f"worker-{index + 1}" for index in range(workers)), "client"])
        self.addresses = [f"tcp://{self.switch.addresses[name]}:{PORT}" for name in master_names]
        self._private = private

    def program(self, name: str) -> list[str]:
        return [*self.on_host(name), *super().program(name)]

    def on_host(self, name: str) -> list[str]:
        hide = "" if name == "client" else f"mount -t tmpfs none {shlex.quote(str(self._private))} && "
        return ["ip", "netns", "exec", name, "unshare", "--uts", "sh", "-c", f'hostname {name} && {hide}exec "$@"', "-"]
