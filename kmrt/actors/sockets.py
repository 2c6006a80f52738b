"""Links run over ZeroMQ. A link is one connection, never mended: when it breaks, its reference is terminated.

Every TCP socket is encrypted and authenticated with CURVE. Both key pairs come from one secret.
"""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Callable
from typing import Any, ClassVar, cast

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from kmrt.actors.network import Arriving, TurnedAway
from kmrt.actors.resolver import Resolver
from kmrt.actors.system import Actor, Cell, Ref
from kmrt.actors.wire import FAREWELL, MAX_FRAME_BYTES, PROBE, Decoder, Encoder, Frame, LinkError, RefusedError
from kmrt.errors import InputError

RECEIVE_QUEUE_FRAMES = 16  # for each peer; past it, TCP holds the sender back
FRAMES_PER_TURN = 32
BACKLOG = 4096  # all workers dial a standby at once, and one that finds the queue full waits a second
REBIND_S = 1.0
PROBE_DELAYS_S = (0.002, 0.02, 0.1)  # a socket reports a disconnection a moment before it forgets the peer

_ZMTP_GREETING = b"\xff"
_DOMAIN = "kmrt"
_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
# Plain ints: arithmetic on pyzmq's flags costs more than a send.
_NOW, _MORE_NOW, _READABLE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE), int(zmq.POLLIN)

Socket = zmq.Socket[bytes]


class Sockets:
    """These are one system's sockets. Close them after its actors have stopped."""

    def __init__(self, secret: bytes) -> None:
        self._context: zmq.Context[Socket] = zmq.Context()
        self._server_keys, self._client_keys = _key_pair(secret, b"server"), _key_pair(secret, b"client")
        self._authenticator: _Pump | None = None
        self._resolver = Resolver()
        self._has_listened = False

    def dial(self, actor: Actor[Any], address: str, accepts: Any) -> Ref[Any]:
        socket = self._open(zmq.DEALER, address)
        if address.startswith("tcp:"):
            socket.curve_publickey, socket.curve_secretkey = self._client_keys
            socket.curve_serverkey = self._server_keys[0]
        link = actor.own(_Dialled(actor.ref, socket, accepts))
        link.connect(address, self._resolver)
        return link

    def listen(self, actor: Actor[Any], address: str, accepts: Any) -> str:
        """Deliver peers' messages to the actor, for as long as it lives. Return the address, with its port chosen."""
        socket = self._open(zmq.ROUTER, address)
        socket.router_mandatory = True
        socket.backlog = BACKLOG
        _keep_freed_buffers()
        if address.startswith("tcp:"):
            self._authenticate(actor.ref)
            socket.curve_publickey, socket.curve_secretkey = self._server_keys
            socket.curve_server = True
            socket.zap_domain = _DOMAIN.encode()
            socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)  # without an authenticator, let nobody in rather than everybody
        actor.on_stop(_Listener(actor.ref, socket, accepts).close)
        # A restarted actor's old socket closes in the background, a moment after it was told to.
        give_up_s = time.monotonic() + (REBIND_S if self._has_listened else 0.0)
        while True:
            try:
                socket.bind(address)
            except zmq.ZMQError as error:
                if time.monotonic() >= give_up_s:
                    raise InputError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None
                time.sleep(0.001)
            else:
                self._has_listened = True
                return socket.get_string(zmq.LAST_ENDPOINT)

    def close(self) -> None:
        if self._authenticator is not None:
            self._authenticator.close()
        self._context.destroy(linger=0)

    def _authenticate(self, cell: Cell[Any]) -> None:
        """Tell ZeroMQ, as its RFC 27 says, which clients may come in. pyzmq's own thread for this fails on Windows."""

        def answer() -> None:
            version, request, _domain, _address, _identity, *credentials = requests.recv_multipart()
            is_known = credentials == [b"CURVE", z85.decode(self._client_keys[0])]
            requests.send_multipart([version, request, b"200" if is_known else b"400", b"", b"", b""])

        if self._authenticator is None:
            requests = self._context.socket(zmq.REP)
            requests.bind("inproc://zeromq.zap.01")
            self._authenticator = _Pump(cell, requests, answer)

    def _open(self, kind: int, address: str) -> Socket:
        socket = self._context.socket(kind)
        socket.linger = 0
        socket.ipv6 = "[" in address
        socket.maxmsgsize = MAX_FRAME_BYTES + 1024  # CURVE's overhead counts
        socket.rcvhwm = RECEIVE_QUEUE_FRAMES
        socket.sndhwm = 0  # a full queue would drop or block; the actors' own flow control bounds it
        return socket


def _key_pair(secret: bytes, role: bytes) -> tuple[bytes, bytes]:
    private = z85.encode(hashlib.blake2b(role, key=secret, digest_size=32).digest())
    return zmq.curve_public(private), private


def _is_copied(frame: Frame) -> bool:
    """Lending a frame wakes a thread when it comes back, which pays only for an array that other links send too."""
    return isinstance(frame, bytes)


def _keep_freed_buffers() -> None:
    """glibc returns freed memory to the system, and each pass then faults its buffers in again, until it has seen
    a block this large freed."""
    bytes(24 << 20)


class _Pump:
    """A pump reads a socket on the loop.

    ZeroMQ's descriptor only signals a change, and any call on the socket may swallow the signal. So each read goes on
    until nothing is left, and each send is followed by a read.
    """

    def __init__(self, cell: Cell[Any], socket: Socket, read_one: Callable[[], None]) -> None:
        self._cell, self._socket, self._read_one = cell, socket, read_one
        self._loop = cast(asyncio.AbstractEventLoop, cell.system.loop)
        self._descriptor = socket.fileno()
        self._due = False
        self._loop.add_reader(self._descriptor, self.read)
        self.read_soon()

    def read_soon(self) -> None:
        if not self._due:
            self._due = True
            self._loop.call_soon(self.read)

    def read(self) -> None:
        self._due = False
        for _ in range(0 if self._cell.crowded else FRAMES_PER_TURN):
            if self._socket.closed or not cast(int, self._socket.get(zmq.EVENTS)) & _READABLE:
                return
            self._read_one()
        self.read_soon()

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        self._socket.close()


class _Endpoint:
    """An endpoint pairs a socket with the monitor that tells of its connections."""

    def __init__(
        self,
        cell: Cell[Any],
        socket: Socket,
        read_one: Callable[[], None],
        events: int,
        on_event: Callable[[int], None],
    ) -> None:
        self.socket = socket
        monitor = socket.get_monitor_socket(events, f"inproc://monitor-{id(self)}-{cell.system.loop.time()}")
        self.pump = _Pump(cell, socket, read_one)
        self._monitor = _Pump(cell, monitor, lambda: on_event(parse_monitor_message(monitor.recv_multipart())["event"]))

    def close(self) -> None:
        self.socket.disable_monitor()
        self._monitor.close()
        self.pump.close()


class _Link(Ref[Any]):
    remote: ClassVar[bool] = True

    def __init__(self, cell: Cell[Any], accepts: Any) -> None:
        super().__init__()
        self._cell, self._encoder, self._decoder = cell, Encoder(), Decoder(accepts)

    def tell(self, message: object, sender: Ref[Any] | None = None) -> None:
        if self.alive:
            self.told = True
            for frame in self._encoder.frames(message):
                self.send(frame)

    def send(self, frame: Frame) -> None:
        raise NotImplementedError

    def feed(self, frame: Frame) -> None:
        self._cell.system.received_bytes += len(frame)
        try:
            message = self._decoder.feed(frame)
        except LinkError as error:
            self.stop(error)
            return
        if message is not None:
            self._cell.tell(message, self)
        elif len(frame) > 1 << 16:
            self._cell.tell(Arriving(), self)


class _Dialled(_Link):
    def __init__(self, cell: Cell[Any], socket: Socket, accepts: Any) -> None:
        super().__init__(cell, accepts)
        self._peer: tuple[str, int] | None = None  # its IP address and port, over TCP
        self._unsent: list[Frame] | None = []  # until the socket has somewhere to connect to
        self._forget_lookup: Callable[[], None] = lambda: None
        self._diagnosis: asyncio.Task[None] | None = None
        events = _REFUSALS | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        self._endpoint = _Endpoint(cell, socket, lambda: self.feed(socket.recv(copy=False).buffer), events, self._broke)

    def connect(self, address: str, resolver: Resolver) -> None:
        if not address.startswith("tcp:"):
            self._connect(address)
            return
        host, _, port = address.removeprefix("tcp://").rpartition(":")
        host = host.strip("[]")

        def on_address(ip: str | None) -> None:
            if ip is None:
                self.stop(LinkError(f"the name {host} cannot be resolved"))
            else:
                self._peer, self._endpoint.socket.ipv6 = (ip, int(port)), ":" in ip
                self._connect(f"tcp://[{ip}]:{port}" if ":" in ip else f"tcp://{ip}:{port}")

        self._forget_lookup = lambda: resolver.forget(host, on_address)
        resolver.look_up(self._cell.system, host, on_address)

    def _connect(self, address: str) -> None:
        try:
            self._endpoint.socket.connect(address)
        except zmq.ZMQError as error:
            self.stop(LinkError(f"cannot connect to {address}: {error.strerror}"))
            return
        unsent, self._unsent = self._unsent or [], None
        for frame in unsent:
            self.send(frame)

    def send(self, frame: Frame) -> None:
        if self._unsent is not None:
            self._unsent.append(frame)
            return
        try:
            self._endpoint.socket.send(frame, _NOW, copy=_is_copied(frame))
        except zmq.Again:  # the connection was refused for good; the monitor is about to say so
            return
        finally:
            self._endpoint.pump.read_soon()

    def _broke(self, event: int) -> None:
        self._endpoint.pump.read()  # the peer's last words
        if self._diagnosis is not None or not self.alive:
            return
        if event & _REFUSALS and self._peer:
            self._diagnosis = asyncio.get_running_loop().create_task(self._diagnose(*self._peer))
        else:
            self.stop(LinkError("nothing listens there" if event == zmq.EVENT_CONNECT_RETRIED else "connection closed"))

    async def _diagnose(self, ip: str, port: int) -> None:
        """A listener with another key hangs up in mid-handshake. So does a port forwarder with nobody behind it, but
        only the listener greets a plain connection."""
        greeting = b""
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(ip, port)
            with contextlib.closing(writer):
                greeting = await reader.read(1)
        if greeting == _ZMTP_GREETING:
            self.stop(RefusedError("it has another key: copy the master's key file here, or name it with --key-file"))
        else:
            self.stop(LinkError("nothing listens there"))

    def _release(self) -> None:
        self._forget_lookup()
        if self._diagnosis is not None:
            self._diagnosis.cancel()
        self._endpoint.close()


class _Accepted(_Link):
    def __init__(self, cell: Cell[Any], accepts: Any, send: Callable[[Frame], None]) -> None:
        super().__init__(cell, accepts)
        self._send = send

    def send(self, frame: Frame) -> None:
        self._send(frame)

    def _release(self) -> None:
        self._encoder, self._decoder = Encoder(), Decoder(None)  # let go of their arrays
        self._send(FAREWELL)  # a ROUTER cannot hang up, so the peer is asked to


class _Listener:
    def __init__(self, cell: Cell[Any], socket: Socket, accepts: Any) -> None:
        self._cell, self._socket, self._accepts = cell, socket, accepts
        self._links: dict[bytes, _Accepted] = {}  # ended ones too, until their connections close
        self._probing = False
        self._endpoint = _Endpoint(cell, socket, self._read_one, _REFUSALS | zmq.EVENT_DISCONNECTED, self._changed)

    def close(self) -> None:
        for link in list(self._links.values()):
            link.stop()
        self._endpoint.close()

    def _read_one(self) -> None:
        identity = self._socket.recv()
        frame = self._socket.recv(copy=False)
        if (link := self._links.get(identity)) is None:
            link = self._links[identity] = _Accepted(self._cell, self._accepts, lambda out: self._send(identity, out))
        if frame.more:
            self._socket.recv_multipart(copy=False)
        if link.alive:
            link.feed(b"?" if frame.more else frame.buffer)
            # A peer that has hung up is forgotten at the next send, and its unread frames then seem to follow a gap.
            if link.error is not None and identity in self._links:
                self._cell.tell(TurnedAway(f"Dropped a peer: {link.error}"))

    def _send(self, identity: bytes, frame: Frame) -> None:
        try:
            self._socket.send(identity, _MORE_NOW)
            self._socket.send(frame, _NOW, copy=_is_copied(frame))
        except zmq.ZMQError:
            if (link := self._links.pop(identity, None)) is not None:
                link.stop(LinkError("connection closed"))
        self._endpoint.pump.read_soon()

    def _changed(self, event: int) -> None:
        if event & _REFUSALS:
            if event != zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:  # that one is any peer that hangs up early
                self._cell.tell(TurnedAway("Refused a peer that does not have this master's key."))
        elif not self._probing:
            self._probing = True
            self._cell.set_timer(PROBE_DELAYS_S[0], self._probe_first)

    def _probe_first(self) -> None:
        self._probing = False
        self._probe()
        for delay_s in PROBE_DELAYS_S[1:]:
            self._cell.set_timer(delay_s, self._probe)

    def _probe(self) -> None:
        """A disconnection does not say whose it is, but a send to that peer fails."""
        for identity in list(self._links):
            self._send(identity, PROBE)
