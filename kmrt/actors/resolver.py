"""Host names are looked up on threads of their own. libzmq would do it on the one thread that serves all sockets."""

import ipaddress
import socket
from collections.abc import Callable

from kmrt.actors.system import System
from kmrt.actors.threads import start_thread

OnAddress = Callable[[str | None], object]


def resolve(host: str) -> str:
    """Return a host's IP address. IPv4 comes first, since a master that is bound to 0.0.0.0 has no other."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except UnicodeError as error:  # a label of the name is empty or too long
        raise OSError(str(error)) from None
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


class Resolver:
    """A slow lookup may outlast the link that asked for it. The next link to that host then takes it over."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[OnAddress]] = {}
        self._unclaimed: dict[str, str] = {}

    def look_up(self, system: System, host: str, on_address: OnAddress) -> None:
        """Call back on the loop, perhaps at once, with the host's IP address, or None if it has none."""
        if _is_ip_address(host) or host in self._unclaimed:
            on_address(self._unclaimed.pop(host, host))
            return
        if host not in self._waiting:
            start_thread(lambda: self._resolve(system, host), "kmrt-resolver")
        self._waiting.setdefault(host, []).append(on_address)

    def forget(self, host: str, on_address: OnAddress) -> None:
        if on_address in self._waiting.get(host, []):
            self._waiting[host].remove(on_address)

    def _resolve(self, system: System, host: str) -> None:
        try:
            address = resolve(host)
        except OSError:
            address = None
        system.call_from_thread(lambda: self._deliver(host, address))

    def _deliver(self, host: str, address: str | None) -> None:
        waiting = self._waiting.pop(host)
        for on_address in waiting:
            on_address(address)
        if address is not None and not waiting:
            self._unclaimed[host] = address


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
