"""Mutate text files and the wire's frames: no traceback, no hang, and no change to what the mutation did not touch."""

import random
from pathlib import Path

import numpy as np

from kmrt import events
from kmrt.actors import wire
from kmrt.data.inputs import open_inputs
from kmrt.errors import InputError
from kmrt.nodes.protocol import messages
from scripts.faults.tables import campaign, random_case, written

TEXT_PIECES = [
    *(bytes([code]) for code in b'",;\t| #\n\r\0\xff.-e0%$('),
    *(b'""', b"\r\n", b"1e999", b"nan", b"Total", b"\xef\xbb\xbf", b"9" * 5000, b"[1,2]", b"\xe2\x80\xa8", b"\xc2\xb2"),
]
BLOCKS = 0b1011
WIRE_PIECES = [b"\0", b"\xff" * 4, b"\xdd\x7f\xff\xff\xff", b"\xcf" + b"\xff" * 8, b"\x91" * 5000, b"\xc7\x01\x00\x90"]


def mutated(content: bytes, chance: random.Random, pieces: list[bytes]) -> bytes:
    at = chance.randint(0, len(content))
    stop = at + chance.choice([0, 0, 1, 1, 3, 20])
    source = chance.randint(0, len(content))
    new = chance.choice([b"", chance.randbytes(1), content[source : source + 30], *chance.choices(pieces, k=3)])
    return content[:at] + new + content[stop:]


def check_any_text(seed: int, folder: Path) -> str:
    """Mutate anywhere. Whatever is read must have an account that agrees with its rows."""
    chance = random.Random(seed)
    content = random_case(chance).content
    content = content[: chance.choice([40, 200, len(content)])]
    for _ in range(chance.choice([1, 2, 5, 30])):
        content = mutated(content, chance, TEXT_PIECES)
    try:
        with written(folder / "any.csv", content, chance.choice([1 << 8, 1 << 20])) as inputs:
            table = open_inputs(inputs)
            table.settle_id(1 << 20)
            if table.format == "JSON":  # a mutation may leave nothing but `[1,2]`
                return "read as JSON"
            assert table.account().lines["row"] == table.n_rows and min(table.lines.values()) > 0, table.lines
            assert "line" in table.locate(chance.randrange(table.n_rows), chance.randrange(table.n_columns))
    except InputError:
        return "refused"
    return "read"


def check_one_row(seed: int, folder: Path) -> str:
    """Mutate one line among the rows. Every other row must be read as before, or the file refused."""
    chance = random.Random(seed)
    while (case := random_case(chance)).is_spoiled or len(case.rows) < 40 or b"\0" in case.content:
        pass
    lines, row = case.content.splitlines(keepends=True), chance.randrange(1, len(case.rows))
    at = case.row_lines[row] - 1
    text = lines[at].rstrip(b"\r\n")
    lines[at] = mutated(text, chance, TEXT_PIECES) + lines[at][len(text) :]
    try:
        with written(folder / "row.csv", b"".join(lines), chance.choice([1 << 14, 1 << 20])) as inputs:
            (table := open_inputs(inputs)).require_finite()
    except InputError:
        return "refused"
    found, below = table.read(0, table.n_rows).values, case.rows[row + 1 :]
    assert len(case.rows) - 1 <= len(found) <= len(case.rows) + 1, table.account()
    assert np.array_equal(found[:row], case.rows[:row]), "the rows above have changed"
    assert np.array_equal(found[len(found) - len(below) :], below), "the rows below have changed"
    return "read"


def _message(chance: random.Random) -> messages.Message:
    size = chance.choice([0, 3, 500, 40_000])
    outputs = [(chance.randrange(1 << 40), {"label": np.arange(size) + chance.randrange(99)}) for _ in range(2)]
    task_id = messages.TaskId("job", "run", chance.randrange(99), BLOCKS)
    task = messages.Task(task_id, messages.PassBroadcast("Assign", outputs, None, 2), BLOCKS, 1 << 20, False)
    return chance.choice([messages.Output(task_id, outputs), task, messages.Events([events.Notice("é" * 9)], 7)])


def check_wire(seed: int, _: Path) -> str:
    """Spoil, drop or add one frame. Messages that it was no part of must arrive unchanged, or the link must end."""
    chance, encoder, decoder = random.Random(seed), wire.Encoder(), wire.Decoder(messages.FromMaster)
    sent = [_message(chance) for _ in range(3)]
    frames = [(number, bytes(frame)) for number, message in enumerate(sent) for frame in encoder.frames(message)]
    spoiled, frame = frames[at := chance.randrange(len(frames))]
    head = frame[:200]
    for _count in range(chance.choice([1, 1, 4])):
        head = mutated(head, chance, WIRE_PIECES)
    flipped = bytearray(frame)
    flipped[chance.randrange(min(len(frame), 200))] ^= 1 << chance.randrange(8)
    harms = [[head + frame[200:]], [bytes(flipped)], [frame[: len(frame) // 2]], [], [frame, chance.randbytes(30)]]
    frames[at : at + 1] = [(spoiled, each) for each in chance.choice(harms)]
    try:
        for number, frame in frames:
            if (received := decoder.feed(frame)) is not None and number != spoiled:
                np.testing.assert_equal(wire.plain(received), wire.plain(sent[number]))
    except wire.LinkError:
        return "link ended"
    return "delivered"


SUBJECTS = {"text": {"any-text": check_any_text, "one-row": check_one_row}, "wire": {"wire": check_wire}}

if __name__ == "__main__":
    campaign(__doc__, SUBJECTS)
