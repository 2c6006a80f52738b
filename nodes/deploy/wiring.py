"""Here nodes meet the real machine: its clock, its sockets and its disk.

Sockets and the journal are imported where they are used, since most jobs need neither.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmrt import events
from kmrt.actors.network import Network
from kmrt.actors.system import Actor
from kmrt.nodes.master.checkpoints import Durable
from kmrt.nodes.master.master import JournalFailed, Master
from kmrt.nodes.master.storage import Storage
from kmrt.nodes.protocol.connection import World

if TYPE_CHECKING:
    from kmrt.actors.sockets import Sockets


def new_id() -> str:
    return os.urandom(6).hex()


def real_world(network: Network) -> World:
    return World(network, time.time, new_id)


def open_sockets(owner: Actor[Any], secret: bytes) -> "Sockets":
    from kmrt.actors.sockets import Sockets

    sockets = Sockets(secret)
    owner.on_stop(sockets.close)
    return sockets


def networked_world(owner: Actor[Any], secret: bytes) -> World:
    """Return a world whose sockets close when `owner` stops."""
    return real_world(open_sockets(owner, secret))


def journal_opener(folder: Path) -> Callable[[Master], Storage]:
    def open_journal(master: Master) -> Storage:
        from kmrt.journal import Journal

        post = master.ref.post
        return Journal(
            folder,
            on_durable=lambda digest, step: post(Durable(digest, step)),
            on_error=lambda error: post(JournalFailed(error)),
            on_notice=lambda text: post(events.Notice(text)),
        )

    return open_journal
