import weakref

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmrt.actors import wire
from kmrt.rows import Array


class Parcel(msgspec.Struct, frozen=True, tag=True):
    arrays: list[Array] = []
    number: int = 0
    text: str = ""


class News(wire.Broadcast, frozen=True):
    arrays: list[Array]


class Round(Parcel, frozen=True):
    broadcast: News | None = None


class Pipe:
    def __init__(self):
        self.encoder, self.decoder = wire.Encoder(), wire.Decoder(Parcel | Round)

    def send(self, message):
        self.frames = self.encoder.frames(message)
        *nothing, received = map(self.decoder.feed, self.frames)
        assert nothing == [None] * len(nothing)
        return received


GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
LAYOUTS = [GRID, GRID.T, GRID[::2, 1::2], GRID.astype(">f8"), GRID > 3, np.empty((0, 5), np.uint8), np.array(2.5)]


@pytest.mark.parametrize("carry", [Pipe().send, lambda value: wire.from_frames(wire.to_frames(value), Parcel)])
def test_values_arrive_unchanged(carry):
    received = carry(Parcel(LAYOUTS, -(1 << 200), "caf\udce9"))
    assert (received.number, received.text) == (-(1 << 200), "caf\udce9")
    for sent, array in zip(LAYOUTS, received.arrays, strict=True):
        np.testing.assert_array_equal(array, sent, strict=True)
        assert array.flags.aligned and array.flags.c_contiguous and array.flags.writeable
    assert carry(Parcel(number=np.int64(7))).number == 7


def test_a_large_array_goes_in_chunks():
    pipe, array = Pipe(), np.arange(700_001)
    np.testing.assert_array_equal(pipe.send(Parcel([array])).arrays[0], array)
    assert max(map(len, pipe.frames)) == wire.CHUNK_BYTES


def test_small_arrays_ride_with_the_header():
    pipe, arrays = Pipe(), [np.arange(3), GRID, np.arange(wire.RIDING_BYTES), np.arange(2)]
    np.testing.assert_equal(pipe.send(Parcel(arrays)).arrays, arrays)
    assert sum(map(len, pipe.frames[1:])) == arrays[2].nbytes + arrays[3].nbytes


def test_a_broadcast_sends_only_its_new_arrays():
    pipe, (old, kept, new) = Pipe(), np.arange(3 * wire.RIDING_BYTES).reshape(3, -1)
    before = pipe.send(Round(broadcast=News([old, kept]))).broadcast
    pipe.send(Parcel([new]))
    after = pipe.send(Round([kept], broadcast=News([new, kept, new])))
    assert sum(map(len, pipe.frames[1:])) == new.nbytes
    assert after.arrays[0] is after.broadcast.arrays[1] is before.arrays[1]
    np.testing.assert_equal(after.broadcast.arrays, [new, kept, new])
    np.testing.assert_equal(pipe.send(Round(broadcast=News([old]))).broadcast.arrays, [old])


def test_a_link_neither_holds_a_broadcasts_array_nor_mistakes_another_for_it():
    pipe = Pipe()
    for value in range(20):
        array = np.full(3, value)
        assert pipe.send(Round(broadcast=News([array]))).broadcast.arrays[0][0] == value
        alive = weakref.ref(array)
        del array
        assert alive() is None


def test_a_lost_message_breaks_the_link():
    pipe = Pipe()
    pipe.encoder.frames(Parcel())
    with pytest.raises(wire.LinkError, match="lost"):
        pipe.send(Parcel())


def test_fields_are_validated():
    with pytest.raises(wire.LinkError, match=r"\.number"):
        Pipe().send(Parcel(number="seven"))


def test_another_version_is_named(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(wire, "VERSION", 99)
        (frame,) = wire.Encoder().frames(Parcel())
    with pytest.raises(wire.RefusedError, match="protocol 99"):
        wire.Decoder(Parcel).feed(frame)


def test_both_ends_keep_the_size_limit(monkeypatch):
    message = Parcel([np.zeros(100), np.zeros(100)])
    header = wire.Encoder().frames(message)[0]
    monkeypatch.setattr(wire, "MAX_ARRAY_BYTES", 1000)
    with pytest.raises(wire.UnsendableError, match="over the limit"):
        wire.Encoder().frames(message)
    with pytest.raises(wire.LinkError, match="GiB of arrays"):
        wire.Decoder(Parcel).feed(header)


def test_both_ends_take_only_arrays_of_numbers():
    with pytest.raises(wire.UnsendableError, match="an array of object"):
        wire.Encoder().frames(Parcel([np.array([None])]))
    header = wire.Encoder().frames(Parcel([np.zeros(1)]))[0]
    with pytest.raises(wire.LinkError, match="an array of object"):
        wire.Decoder(Parcel).feed(header.replace(b"<f8", b"|O8"))


@given(st.data())
def test_a_damaged_header_is_a_link_error_or_a_valid_message(data):
    header = bytearray(wire.Encoder().frames(Parcel([GRID], 5, "five"))[0])
    position = data.draw(st.integers(0, len(header) - 1))
    header[position : position + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    try:
        message = wire.Decoder(Parcel).feed(bytes(header))
    except wire.LinkError:
        return
    assert message is None or isinstance(message, Parcel)
