"""A text file as pieces of UTF-8 that end where a line ends, so that each can be parsed by itself."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from math import inf

import numpy as np

from kmrt.data.files import InputFile
from kmrt.data.formats.text.lines import ALIGNED, MOST_LINE_BYTES, BadLineError
from kmrt.errors import InputError

CHUNK_BYTES = 1 << 20
ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32"]  # what spreadsheets write
NOT_TEXT_ADVICE = "for other text give --encoding, such as cp1252, and for a bare array --raw-type and --raw-width"
HEAD_LINES = 12
HEAD_BYTES = 1 << 18


def count_lines(text: bytes) -> int:
    codes = np.frombuffer(text, np.uint8)
    n_returns = np.count_nonzero((codes[:-1] == 13) & (codes[1:] != 10)) if b"\r" in text else 0
    return int(np.count_nonzero(codes == 10) + n_returns) + (text[-1:] not in b"\n")


def after_last_line(text: bytes, stop: int | None = None) -> int:
    """Return where the last whole line ends. A final CR may be half of a CRLF, so it does not count."""
    stop = len(text) if stop is None else stop
    return text.rfind(b"\n", 0, stop) + 1 or text.rfind(b"\r", 0, min(stop, len(text) - 1)) + 1


def _after_last_row(text: bytes) -> int:
    """Return where the last line ends that is not within quotes, unless that would give up half of the text."""
    cut = whole = after_last_line(text)
    is_open = text.count(b'"', 0, cut) % 2
    while is_open and 2 * cut > whole:
        cut, stop = after_last_line(text, text.rfind(b'"', 0, cut)), cut
        is_open ^= text.count(b'"', cut, stop) % 2
    return cut if 2 * cut > whole else whole


def require_short(chunk: bytes) -> None:
    if len(chunk) > MOST_LINE_BYTES:
        raise BadLineError(1, f"a line or a quoted field goes on for over {MOST_LINE_BYTES >> 20} MiB")


class TextFile:
    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self.file, self.encoding = file, encoding
        # A small file is cut in two or four equal blocks, so that the threads that parse them end together.
        share = max(CHUNK_BYTES // 16, file.size // (4 if file.size > CHUNK_BYTES else 2)) // 4 * 4 + 4
        self._block_bytes = CHUNK_BYTES if file.codec else min(CHUNK_BYTES, share)

    def _encoding(self, block: bytes) -> str:
        """A table has too few words for statistics, so the library is given none, and goes by what decodes."""
        from charset_normalizer import from_bytes

        block = block[: next((end for end in range(self._block_bytes, 0, -4) if block[end - 1 : end].isascii()), 0)]
        found = from_bytes(block, 1, 1, threshold=inf, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
        return found.encoding if found else ENCODINGS[0]

    def blocks(self) -> Iterator[bytes]:
        """ASCII is UTF-8 already, so decoding starts at the first block that has anything else."""
        with self.file.stream() as stream:
            for block in (blocks := iter(lambda: stream.read(self._block_bytes), b"")):
                if block.isascii() and not self.encoding:
                    yield block
                    continue
                self.encoding = self.encoding or self._encoding(block)
                try:
                    texts = codecs.iterdecode(chain([block.removeprefix(codecs.BOM_UTF8)], blocks), self.encoding)
                    yield from (text.removeprefix("\ufeff").encode() for text in texts)
                except (UnicodeError, LookupError, TypeError, AttributeError) as error:
                    raise InputError(f"{self.file.name} is not {self.encoding} text; {NOT_TEXT_ADVICE}") from error

    def head(self) -> str:
        """Return whole lines from the start: at least a few, however long."""
        text, n_lines = b"", 0
        for block in self.blocks():
            for start in range(0, len(block), HEAD_BYTES // 4):
                text += (part := block[start : start + HEAD_BYTES // 4])
                n_lines += count_lines(part) - 1
                if (n_lines > HEAD_LINES and len(text) >= HEAD_BYTES) or len(text) > MOST_LINE_BYTES:
                    return text[: _after_last_row(text) or None].decode(errors="ignore")
        return text.decode()

    def chunks(self, to_skip: int, delimiter: str, width: int) -> Iterator[bytes]:
        """Yield the lines that follow the first `to_skip` bytes. An overlong chunk is the last; see `require_short`."""
        edge = re.escape(delimiter).encode() + rb"\r\n "
        # Matches up to the quotation mark that opens an unclosed field. One inside a field, as in 5" disk, opens none.
        closed = re.compile(rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"]++|"")*+")*+' % edge)
        least_bytes = min(width << 12, 16 * CHUNK_BYTES)  # parsing has a cost for each column and chunk
        pending = b""
        for block in self.blocks():
            pending, to_skip = pending + block[to_skip:], max(0, to_skip - len(block))
            if len(pending) < least_bytes:
                continue
            cut = after_last_line(pending)
            if delimiter != ALIGNED and b'"' in pending and pending.count(b'"', 0, cut) % 2:
                while (match := closed.match(pending, 0, cut)) and match.end() < cut:
                    cut = after_last_line(pending, match.end())
            if cut:
                yield pending[:cut]
                pending = pending[cut:]
            elif len(pending) > MOST_LINE_BYTES:
                break
        if pending:
            yield pending
