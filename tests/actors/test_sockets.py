import asyncio
import contextlib
import socket
import threading
import time

import msgspec
import numpy as np
import pytest
import zmq

from kmrt.actors import wire
from kmrt.actors.network import Arriving, TurnedAway
from kmrt.actors.sockets import Sockets
from kmrt.actors.system import Actor, Budget, System, Terminated
from kmrt.errors import InputError
from kmrt.rows import Array


class Note(msgspec.Struct, frozen=True, tag=True):
    number: int
    array: Array | None = None


class Peer(Actor):
    def __init__(self, secret):
        self.sockets, self._heard = Sockets(secret), asyncio.Queue()

    def started(self):
        self.on_stop(self.sockets.close)

    def receive(self, message, sender):
        if not isinstance(message, Arriving):
            self._heard.put_nowait((message, sender))

    def dial(self, address):
        link = self.sockets.dial(self, address, Note)
        self.watch(link)
        return link

    async def next(self):
        return await asyncio.wait_for(self._heard.get(), 10)

    async def next_note(self):
        while isinstance(message := (await self.next())[0], TurnedAway):
            pass
        return message


@pytest.fixture
async def peer():
    system, roots = System(asyncio.get_running_loop()), []

    def make(secret=b"secret"):
        roots.append(system.start(lambda: Peer(secret), lambda error: None))
        return roots[-1].actor

    yield make
    for root in roots:
        root.stop()


@pytest.fixture
async def server(peer):
    server = peer()
    server.address = server.sockets.listen(server, "tcp://127.0.0.1:0", Note)
    return server


async def test_messages_cross_both_ways_in_order(peer, server):
    client, array = peer(), np.arange(3_000_000)
    link = client.dial(server.address)
    link.tell(Note(0, array))
    for number in range(1, 200):
        link.tell(Note(number))
    note, back = await server.next()
    np.testing.assert_array_equal(note.array, array)
    assert [(await server.next())[0].number for _ in range(1, 200)] == list(range(1, 200))
    back.tell(Note(-1))
    assert await client.next() == (Note(-1), link)


@pytest.mark.parametrize("who_hangs_up", ["client", "server"])
async def test_the_other_end_learns_of_a_closed_link(peer, server, who_hangs_up):
    client = peer()
    link = client.dial(server.address)
    link.tell(Note(1))
    _, back = await server.next()
    server.watch(back)
    closed, other, its_link = (link, server, back) if who_hangs_up == "client" else (back, client, link)
    closed.stop()
    ended, _ = await other.next()
    assert (ended.ref, str(ended.error)) == (its_link, "connection closed")


async def test_a_wrong_key_is_told_on_both_sides(peer, server):
    stranger = peer(b"another secret")
    stranger.dial(server.address).tell(Note(1))
    assert isinstance((await stranger.next())[0].error, wire.RefusedError)
    assert "key" in (await server.next())[0].reason


async def test_a_forwarder_with_nobody_behind_it_is_not_taken_for_a_wrong_key(peer):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0) as forwarder:
        client = peer()
        client.dial(f"tcp://127.0.0.1:{forwarder.sockets[0].getsockname()[1]}")
        assert type((await client.next())[0].error) is wire.LinkError


@pytest.mark.parametrize("mechanism", ["none", "its own CURVE key"])
async def test_a_socket_without_the_secret_gets_nothing_in(peer, server, mechanism):
    with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
        plain.linger = 0
        if mechanism != "none":
            plain.curve_publickey, plain.curve_secretkey = zmq.curve_keypair()
            plain.curve_serverkey = server.sockets._server_keys[0]
        with plain.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            plain.connect(server.address)
            with contextlib.suppress(zmq.Again):  # it has been refused already, and a send would wait for ever
                plain.send(wire.Encoder().frames(Note(1))[0], zmq.DONTWAIT)
            assert await asyncio.to_thread(monitor.poll, 10_000)
            plain.disable_monitor()
    peer().dial(server.address).tell(Note(2))
    assert await server.next_note() == Note(2)


@pytest.mark.parametrize("size", [20, wire.MAX_FRAME_BYTES + 2000])
async def test_a_malformed_or_oversized_frame_ends_that_link_alone(peer, server, size):
    client = peer()
    client.dial(server.address).send(bytes(size))
    assert isinstance((await client.next())[0], Terminated)
    client.dial(server.address).tell(Note(2))
    assert await server.next_note() == Note(2)


async def test_a_port_in_use_is_named(peer, server):
    other = peer()
    with pytest.raises(InputError, match="in use"):
        other.sockets.listen(other, server.address, Note)


async def test_a_restarted_actor_listens_on_its_port_again(peer, server):
    class Listening(Actor):
        def started(self):
            self.address = server.sockets.listen(self, addresses[-1], Note)
            addresses.append(self.address)

        def receive(self, message, sender):
            server.ref.tell(Note(1 // message.number))

    addresses, client = ["tcp://127.0.0.1:0"], peer()
    server.spawn(Listening, Budget(restarts=1))
    client.dial(addresses[-1]).tell(Note(0))
    assert isinstance((await client.next())[0], Terminated)
    client.dial(addresses[-1]).tell(Note(1))
    assert await server.next_note() == Note(1)


@pytest.fixture
def names(monkeypatch):
    """Names and their addresses. A lookup waits until `names["go"]` is set."""
    known, look_up = {"go": threading.Event()}, socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        known["go"].wait(10)
        if host not in known:
            raise socket.gaierror(socket.EAI_AGAIN, "no answer")
        return [entry for ip in known[host] for entry in look_up(ip, *args, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return known


async def test_a_slow_lookup_holds_up_no_other_link_and_its_failure_ends_its_own(peer, server, names):
    client = peer()
    stuck = client.dial("tcp://nobody.test:1")
    client.dial(server.address).tell(Note(1))
    assert await server.next_note() == Note(1) and stuck.alive
    names["go"].set()
    assert "nobody.test cannot be resolved" in str((await client.next())[0].error)


async def test_a_lookup_that_outlasts_its_link_serves_the_next(peer, server, names):
    client, address = peer(), server.address.replace("127.0.0.1", "slow.test")
    names["slow.test"] = ["::1", "127.0.0.1"]
    client.dial(address).stop()
    lookups = [thread for thread in threading.enumerate() if thread.name == "kmrt-resolver"]
    names["go"].set()
    await asyncio.to_thread(lookups[-1].join)
    del names["slow.test"]
    client.dial(address).tell(Note(1))
    assert await server.next_note() == Note(1)


async def test_a_name_with_only_an_ipv6_address_is_reached(peer, names):
    try:
        address = (server := peer()).sockets.listen(server, "tcp://[::1]:0", Note)
    except InputError:
        pytest.skip("this machine has no IPv6 loopback")
    names["six.test"] = ["::1"]
    names["go"].set()
    peer().dial(address.replace("[::1]", "six.test")).tell(Note(1))
    assert await server.next_note() == Note(1)


async def test_fifty_peers_that_hang_up_with_messages_unread_are_not_reported_as_faulty(peer):
    class Echo(Actor):
        def started(self):
            self.address = client.sockets.listen(self, "tcp://127.0.0.1:0", Note)

        def receive(self, message, sender):
            heard.append(message)
            if isinstance(message, Note):
                sender.tell(message)

    client, heard = peer(), []
    address = client.spawn(Echo).actor.address
    links = [client.dial(address) for _ in range(50)]
    for link in links:
        link.tell(Note(0))
    for _ in links:
        await client.next()
    for number in range(1, 12):
        for link in links:
            link.tell(Note(number))
    time.sleep(0.1)  # the loop is held up, so the listener finds the notes only after their senders have gone
    for link in links:
        link.stop()
    time.sleep(0.1)
    last = client.dial(address)
    for _ in range(20):  # sockets are read in turn, so by then all those notes have been
        last.tell(Note(-1))
        while (await client.next())[0] != Note(-1):
            pass
    assert not [message for message in heard if isinstance(message, TurnedAway)]
