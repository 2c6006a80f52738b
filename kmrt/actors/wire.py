"""Records travel as msgpack, with their arrays in frames of their own.

On a link, a message is a header frame followed by its arrays' bytes, in chunks. The first chunks ride in the header's
frame if they are small. Headers are numbered, so a link delivers every message once and in order, or breaks.
"""

import functools
import math
import struct
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
import msgspec
import numpy as np

from kmrt.errors import KmrtError
from kmrt.rows import Array

VERSION = 3
MAX_FRAME_BYTES = 32 << 20  # all of a message but its arrays
MAX_ARRAY_BYTES = 16 << 30  # all the arrays of a message
CHUNK_BYTES = 256 << 10  # a node holds a few for each peer
RIDING_BYTES = 128 << 10  # up to this, a copy costs less than a frame

Frame = bytes | memoryview

_GREETING = struct.Struct("<4sH")  # every version begins so
_HEADER = struct.Struct("<4sHQI")  # then the message's number, and the size of its envelope
_MAGIC = b"kmrt"
_ARRAY, _BIG_INT = range(2)
_NUMBERS = "biuf"  # kinds of dtype
_PASSED_THROUGH = (bytes, np.ndarray)
_DESCRIPTIONS = msgspec.msgpack.Decoder(tuple[str, list[int]])

FAREWELL = _GREETING.pack(_MAGIC, VERSION)
PROBE = b""


class LinkError(Exception):
    """A link has ended, for this reason."""


class RefusedError(LinkError):
    """The ends cannot talk to each other, and trying again will not help."""


class UnsendableError(KmrtError):
    """A value is too large for the wire, or of a type that it does not carry. Nothing of it was sent."""


class Broadcast(msgspec.Struct, frozen=True, dict=True):
    """Many peers get this record, in a message's field `broadcast`.

    It is packed once for all links. A link leaves out the arrays that came with its last broadcast, and the other end
    delivers the same objects again.
    """

    @functools.cached_property
    def packed(self) -> tuple[bytes, list[Array]]:
        return split(self)


def plain(value: object) -> Any:
    """Return a deep copy in dicts and lists, which shares only the arrays. `msgspec.convert` turns it back."""
    return msgspec.to_builtins(value, builtin_types=_PASSED_THROUGH, enc_hook=_plain_scalar)


def array_bytes(value: object) -> int:
    """Return the size of the arrays in a value."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    elif isinstance(value, dict):
        value = tuple(value.values())
    return sum(map(array_bytes, value)) if isinstance(value, list | tuple) else 0


def split(value: object) -> tuple[bytes, list[Array]]:
    """Return a value's msgpack, and the arrays that it stands for."""
    arrays: list[Array] = []

    def extend(item: Array | int) -> Any:
        if isinstance(item, int):
            return msgpack.ExtType(_BIG_INT, item.to_bytes(item.bit_length() // 8 + 1, "little", signed=True))
        arrays.append(item)
        return _describe(item.dtype, item.shape)

    return msgpack.packb(plain(value), default=extend, unicode_errors="surrogatepass"), arrays


def to_frames(value: object) -> list[Frame]:
    """Return a value's frames for storage. They share the arrays' memory."""
    body, arrays = split(value)
    return [body, *map(bytes_of, arrays)]


def from_frames(frames: Sequence[Frame], kind: Any) -> Any:
    contents = iter(frames[1:])

    def fetch(description: bytes) -> Array:
        array = _allocate(description, MAX_ARRAY_BYTES)
        bytes_of(array)[:] = next(contents)
        return array

    return msgspec.convert(_unpack(frames[0], fetch), kind)


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).data.cast("B") if array.size else memoryview(bytearray())


class Encoder:
    """An encoder is the sending half of a link.

    Both ends number a message's arrays, after those that they have kept. The envelope gives each array's number, which
    is an earlier one if the array is not sent again.
    """

    def __init__(self) -> None:
        self._number = 0
        self._kept: list[weakref.ref[Array]] = []  # weakly, or each idle link would hold some old pass's arrays

    def frames(self, message: Any) -> list[Frame]:
        if broadcast := getattr(message, "broadcast", None):
            (shared_body, shared), kept = broadcast.packed, self._kept
            body, own = split(msgspec.structs.replace(message, broadcast=None))
        else:
            (body, own), shared_body, shared, kept = split(message), b"", [], []
        known, numbers, new = {id(array()): number for number, array in enumerate(kept)}, [], []
        for number, array in enumerate(shared + own, len(kept)):
            numbers.append(known.setdefault(id(array), number))
            if numbers[-1] == number:
                new.append(array)
        envelope = msgpack.packb((numbers, shared_body, body))
        if len(envelope) > MAX_FRAME_BYTES - RIDING_BYTES or sum([array.nbytes for array in new]) > MAX_ARRAY_BYTES:
            raise UnsendableError(
                f"a {type(message).__name__} message is over the limit of {MAX_ARRAY_BYTES >> 30} GiB of arrays "
                f"and {MAX_FRAME_BYTES >> 20} MiB besides"
            )
        head: list[Frame] = [_HEADER.pack(_MAGIC, VERSION, self._number, len(envelope)), envelope]
        chunks, room_bytes = deque([chunk for array in new for chunk in _chunks(array)]), RIDING_BYTES
        while chunks and (room_bytes := room_bytes - len(chunks[0])) >= 0:
            head.append(chunks.popleft())
        self._number += 1
        if broadcast:
            self._kept = list(map(weakref.ref, shared + own))
        return [b"".join(head), *chunks]


class Decoder:
    """A decoder is the receiving half of a link. After a LinkError it is of no more use."""

    def __init__(self, accepts: Any) -> None:
        self._holder = _holder_of(accepts)
        self._number = 0
        self._kept: list[Array] = []
        self._message: object = None
        self._unfilled: deque[memoryview] = deque()

    def feed(self, frame: Frame) -> Any:
        """Return the message that this frame completes, if any."""
        if not frame:
            return None
        contents = memoryview(frame) if self._unfilled else self._begin(memoryview(frame))
        while contents:
            if not self._unfilled or len(chunk := self._unfilled.popleft()) > len(contents):
                raise LinkError("malformed message: an array of the wrong size")
            chunk[:], contents = contents[: len(chunk)], contents[len(chunk) :]
        if self._unfilled:
            return None
        message, self._message = self._message, None
        return message

    def _begin(self, frame: memoryview) -> memoryview:
        """Read a header, and return the chunks that ride in the frame."""
        if len(frame) < _GREETING.size or frame[:4] != _MAGIC:
            raise LinkError("malformed message: not kmrt's")
        if (version := _GREETING.unpack_from(frame)[1]) != VERSION:
            raise RefusedError(f"it speaks protocol {version}, not {VERSION}: install the same kmrt on every machine")
        if len(frame) < _HEADER.size:
            raise LinkError("connection closed")
        _, _, number, envelope_bytes = _HEADER.unpack_from(frame)
        if number != self._number:
            raise LinkError("a message was lost")
        self._number += 1
        end = _HEADER.size + envelope_bytes
        try:
            self._message = self._open(*msgpack.unpackb(frame[_HEADER.size : end]))
        except Exception as error:  # whatever a peer's bytes make msgpack, numpy or a record's own check raise
            raise LinkError(f"malformed message: {str(error)[:200] or type(error).__name__}") from None
        return frame[end:]

    def _open(self, numbers: list[int], shared_body: bytes, body: bytes) -> Any:
        arrays = list(self._kept) if shared_body else []
        n_kept, room_bytes = len(arrays), MAX_ARRAY_BYTES

        def fetch(description: bytes) -> Array:
            nonlocal room_bytes
            if (number := numbers[len(arrays) - n_kept]) == len(arrays):
                array = _allocate(description, room_bytes)
                room_bytes -= array.nbytes
                self._unfilled += _chunks(array)
            else:
                array = arrays[number]
            arrays.append(array)
            return array

        if shared_body:
            broadcast = _unpack(shared_body, fetch)
            fields = _unpack(body, fetch) | {"broadcast": broadcast}
            self._kept = arrays[n_kept:]
        else:
            fields = _unpack(body, fetch)
        return msgspec.convert({"message": fields}, self._holder).message


@functools.cache
def _holder_of(accepts: Any) -> Any:
    """msgspec studies a union anew at each call, unless it is the type of a record's field."""
    return msgspec.defstruct("Holder", [("message", accepts)])


def _plain_scalar(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    raise UnsendableError(f"a {type(value).__name__} cannot cross the wire")


def _unpack(body: Frame, fetch: Callable[[bytes], Array]) -> Any:
    def extend(code: int, data: bytes) -> Array | int:
        return int.from_bytes(data, "little", signed=True) if code == _BIG_INT else fetch(data)

    return msgpack.unpackb(body, ext_hook=extend, strict_map_key=False, unicode_errors="surrogatepass")


@functools.lru_cache(maxsize=256)
def _describe(dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    if dtype.kind not in _NUMBERS:
        raise UnsendableError(f"an array of {dtype} cannot cross the wire")
    return msgpack.ExtType(_ARRAY, msgpack.packb((dtype.str, shape)))


def _allocate(description: bytes, room_bytes: int) -> Array:
    name, shape = _DESCRIPTIONS.decode(description)
    dtype = np.dtype(name)
    if dtype.kind not in _NUMBERS:
        raise ValueError(f"an array of {dtype}")
    if math.prod(shape) * dtype.itemsize > room_bytes:
        raise ValueError(f"over {MAX_ARRAY_BYTES >> 30} GiB of arrays")
    return np.empty(shape, dtype)


def _chunks(array: Array) -> list[memoryview]:
    contents = bytes_of(array)
    return [contents[start : start + CHUNK_BYTES] for start in range(0, len(contents), CHUNK_BYTES)]
