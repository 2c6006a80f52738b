"""Taking an input away, and replacing it."""

import logging
import os
from contextlib import contextmanager


@contextmanager
def on_notice(act):
    """Call `act` when a reader first says that it waits. Gives the list of what readers have said."""
    notices, handler, log = [], logging.Handler(), logging.getLogger("kmrt.outage")

    def emit(record):
        notices.append(record.getMessage())
        if len(notices) == 1:
            act()

    handler.emit = emit
    log.addHandler(handler)
    try:
        yield notices
    finally:
        log.removeHandler(handler)


@contextmanager
def away_until_noticed(path):
    away = path.rename(path.with_name("away"))
    with on_notice(lambda: away.rename(path)) as notices:
        yield
    assert notices


def replace_unseen(path, content, in_place=False):
    """The new file has the old one's size and modification time."""
    before = path.stat()
    assert len(content) == before.st_size and content != path.read_bytes()
    written = path if in_place else path.with_name("new")
    written.write_bytes(content)
    os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
    while in_place and written.stat().st_ctime_ns == before.st_ctime_ns:  # within one tick of the kernel's clock
        written.chmod(before.st_mode)
    written.replace(path)
