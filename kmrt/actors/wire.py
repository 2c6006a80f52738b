"""Records as msgpack, with their arrays in frames of their own.

On a link, a message is a header frame followed by its arrays' bytes, in chunks. Headers are numbered, so a link
delivers every message once and in order, or breaks.
"""

import math
import struct
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
import msgspec
import numpy as np

from kmrt.errors import KmrtError
from kmrt.rows import Array

VERSION = 1
MAX_FRAME_BYTES = 32 << 20  # all of a message but its arrays
MAX_ARRAY_BYTES = 16 << 30  # all the arrays of a message
CHUNK_BYTES = 1 << 20

Frame = bytes | memoryview

_GREETING = struct.Struct("<4sH")  # every version begins so
_HEADER = struct.Struct("<4sHQ?")  # then the message's number, and whether it recurs
_MAGIC = b"kmrt"
_NEW_ARRAY, _ARRAY_AGAIN, _KEPT_ARRAY, _BIG_INT = range(4)
_NUMBERS = "biuf"  # kinds of dtype
_PASSED_THROUGH = (bytes, np.ndarray)

FAREWELL = _GREETING.pack(_MAGIC, VERSION)
PROBE = b""


class LinkError(Exception):
    """Why a link ended."""


class RefusedError(LinkError):
    """The ends cannot talk to each other, and trying again will not help."""


class UnsendableError(KmrtError):
    """A value is too large for the wire, or of a type that it does not carry. Nothing of it was sent."""


def plain(value: object) -> Any:
    """A deep copy in dicts and lists, which shares only the arrays. `msgspec.convert` turns it back."""
    return msgspec.to_builtins(value, builtin_types=_PASSED_THROUGH, enc_hook=_plain_scalar)


def array_bytes(value: object) -> int:
    """The size of the arrays in a value."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    elif isinstance(value, dict):
        value = tuple(value.values())
    return sum(map(array_bytes, value)) if isinstance(value, list | tuple) else 0


def split(value: object) -> tuple[bytes, list[Array]]:
    """A value's msgpack, and the arrays that it stands for."""
    arrays: list[Array] = []

    def place(array: Array) -> Any:
        arrays.append(array)
        return _describe(array)

    return _pack(value, place), arrays


def to_frames(value: object) -> list[Frame]:
    """For storage. The frames share the arrays' memory."""
    body, arrays = split(value)
    return [body, *map(bytes_of, arrays)]


def from_frames(frames: Sequence[Frame], kind: Any) -> Any:
    contents = iter(frames[1:])

    def fetch(_code: int, description: bytes) -> Array:
        array = _allocate(description, MAX_ARRAY_BYTES)
        bytes_of(array)[:] = next(contents)
        return array

    return msgspec.convert(_unpack(frames[0], fetch), kind)


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class Encoder:
    """The sending half of a link.

    A message whose class sets `recurs` is sent without the arrays that the last such message held, and the other end
    delivers the same objects again.
    """

    def __init__(self) -> None:
        self._number = 0
        self._kept: dict[int, tuple[int, Array]] = {}  # by id, which the array's presence here keeps unique

    def frames(self, message: object) -> list[Frame]:
        recurs = getattr(message, "recurs", False)
        seen: dict[int, tuple[int, Array]] = {}
        new: list[Array] = []

        def place(array: Array) -> Any:
            if id(array) in seen:
                return msgpack.ExtType(_ARRAY_AGAIN, msgpack.packb(seen[id(array)][0]))
            seen[id(array)] = (len(seen), array)
            if recurs and id(array) in self._kept:
                return msgpack.ExtType(_KEPT_ARRAY, msgpack.packb(self._kept[id(array)][0]))
            new.append(array)
            return _describe(array)

        frames: list[Frame] = [_HEADER.pack(_MAGIC, VERSION, self._number, recurs) + _pack(message, place)]
        if len(frames[0]) > MAX_FRAME_BYTES or sum(array.nbytes for array in new) > MAX_ARRAY_BYTES:
            raise UnsendableError(
                f"a {type(message).__name__} message is over the limit of {MAX_ARRAY_BYTES >> 30} GiB of arrays "
                f"and {MAX_FRAME_BYTES >> 20} MiB besides"
            )
        for array in new:
            frames += _chunks(array)
        self._number += 1
        if recurs:
            self._kept = seen
        return frames


class Decoder:
    """The receiving half of a link. After a LinkError it is of no more use."""

    def __init__(self, accepts: Any) -> None:
        self._accepts = accepts
        self._number = 0
        self._kept: list[Array] = []
        self._message: object = None
        self._unfilled: deque[memoryview] = deque()

    def feed(self, frame: Frame) -> Any:
        """The message that this frame completes, if any."""
        if not frame:
            return None
        if self._unfilled:
            chunk = self._unfilled.popleft()
            if len(chunk) != len(frame):
                raise LinkError("malformed message: an array of the wrong size")
            chunk[:] = frame
        else:
            self._begin(frame)
        if self._unfilled:
            return None
        message, self._message = self._message, None
        return message

    def _begin(self, frame: Frame) -> None:
        if len(frame) < _GREETING.size or frame[:4] != _MAGIC:
            raise LinkError("malformed message: not kmrt's")
        if (version := _GREETING.unpack_from(frame)[1]) != VERSION:
            raise RefusedError(f"it speaks protocol {version}, not {VERSION}: install the same kmrt on every machine")
        if len(frame) < _HEADER.size:
            raise LinkError("connection closed")
        _, _, number, recurs = _HEADER.unpack_from(frame)
        if number != self._number:
            raise LinkError("a message was lost")
        self._number += 1
        seen: list[Array] = []
        room_bytes = MAX_ARRAY_BYTES

        def fetch(code: int, data: bytes) -> Array:
            nonlocal room_bytes
            if code == _ARRAY_AGAIN:
                return seen[int(msgpack.unpackb(data))]
            if code == _KEPT_ARRAY:
                seen.append(self._kept[msgpack.unpackb(data)])
            else:
                seen.append(_allocate(data, room_bytes))
                room_bytes -= seen[-1].nbytes
                self._unfilled += _chunks(seen[-1])
            return seen[-1]

        try:
            self._message = msgspec.convert(_unpack(memoryview(frame)[_HEADER.size :], fetch), self._accepts)
        except Exception as error:  # whatever a peer's bytes make msgpack, numpy or a record's own check raise
            raise LinkError(f"malformed message: {str(error)[:200] or type(error).__name__}") from None
        if recurs:
            self._kept = seen


def _plain_scalar(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    raise UnsendableError(f"a {type(value).__name__} cannot cross the wire")


def _pack(value: object, place: Callable[[Array], Any]) -> bytes:
    def extend(item: Array | int) -> Any:
        if isinstance(item, int):
            return msgpack.ExtType(_BIG_INT, item.to_bytes(item.bit_length() // 8 + 1, "little", signed=True))
        return place(item)

    body: bytes = msgpack.packb(plain(value), default=extend, unicode_errors="surrogatepass")
    return body


def _unpack(body: Frame, fetch: Callable[[int, bytes], Array]) -> Any:
    def extend(code: int, data: bytes) -> Array | int:
        return int.from_bytes(data, "little", signed=True) if code == _BIG_INT else fetch(code, data)

    return msgpack.unpackb(body, ext_hook=extend, strict_map_key=False, unicode_errors="surrogatepass")


def _describe(array: Array) -> Any:
    if array.dtype.kind not in _NUMBERS:
        raise UnsendableError(f"an array of {array.dtype} cannot cross the wire")
    return msgpack.ExtType(_NEW_ARRAY, msgpack.packb((array.dtype.str, array.shape)))


def _allocate(description: bytes, room_bytes: int) -> Array:
    name, shape = msgspec.convert(msgpack.unpackb(description), tuple[str, list[int]])
    dtype = np.dtype(name)
    if dtype.kind not in _NUMBERS:
        raise ValueError(f"an array of {dtype}")
    if math.prod(shape) * dtype.itemsize > room_bytes:
        raise ValueError(f"over {MAX_ARRAY_BYTES >> 30} GiB of arrays")
    return np.empty(shape, dtype)


def _chunks(array: Array) -> list[memoryview]:
    contents = bytes_of(array)
    return [contents[start : start + CHUNK_BYTES] for start in range(0, len(contents), CHUNK_BYTES)]
