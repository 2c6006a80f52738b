"""Users write a master's address as tcp://HOST:PORT."""

import re
from collections.abc import Sequence

from kmrt.errors import InputError

_ADDRESS = re.compile(r"tcp://(\[[0-9a-fA-F:.%\w]+\]|[\w.-]+|\*):(\d{1,5})")


def host_and_port(address: str) -> tuple[str, int]:
    if (match := _ADDRESS.fullmatch(address)) is None or int(match[2]) > 65535:
        raise InputError(f"{address!r} is not an address: write it as tcp://HOST:PORT")
    return match[1].strip("[]"), int(match[2])


def tcp_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def check_masters(masters: Sequence[str]) -> None:
    if not masters:
        raise InputError("no master's address is given")
    for address in masters:
        host, port = host_and_port(address)
        if host == "*" or port == 0:
            raise InputError(f"{address} can only be listened on: name the master's host and port")
