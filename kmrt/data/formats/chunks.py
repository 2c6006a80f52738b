"""A text file as pieces of UTF-8 that end where a line ends, so that each can be parsed by itself."""

import codecs
import math
import re
from collections.abc import Iterator
from itertools import islice

from kmrt.data.files import InputFile
from kmrt.data.formats.dialect import MOST_LINE_BYTES, NOT_TEXT_ADVICE, BadLineError, Dialect
from kmrt.errors import InputError

CHUNK_BYTES = 1 << 20
ENCODINGS = ["utf_8", "cp1252"]
WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
HEAD_LINES = 5
LINE_END = re.compile(rb"\r\n?|\n")


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)


def after_last_line(text: bytes, stop: int | None = None) -> int:
    """Where the last whole line ends. A final CR may be half of a CRLF, so it does not count."""
    stop = len(text) if stop is None else stop
    return text.rfind(b"\n", 0, stop) + 1 or text.rfind(b"\r", 0, min(stop, len(text) - 1)) + 1


class TextFile:
    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self.file, self.encoding = file, encoding
        # A small file too is cut in several, to be parsed on several threads.
        self._block_bytes = CHUNK_BYTES if file.size > 4 * CHUNK_BYTES or file.codec else CHUNK_BYTES // 4

    def _find_encoding(self, block: bytes) -> str:
        from charset_normalizer import from_bytes

        is_wide = 16 * block.count(0) > len(block)
        if len(block) == self._block_bytes and not is_wide:
            block = block[: after_last_line(block) or None]  # whole characters only
        # A table has too few words to tell code pages apart, so only what spreadsheets write is considered.
        encodings = WIDE_ENCODINGS if is_wide else ENCODINGS
        found = from_bytes(block, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
        match = found.best() if is_wide else min(found, key=lambda match: encodings.index(match.encoding), default=None)
        if match is None:
            raise InputError(f"{self.file.name} is in no format or encoding that kmrt recognises; {NOT_TEXT_ADVICE}")
        return match.encoding

    def blocks(self) -> Iterator[bytes]:
        """UTF-8, cut anywhere. The encoding matters, and is looked for, only from the first block that is not ASCII."""
        decoder = None
        with self.file.stream() as stream:
            while block := stream.read(self._block_bytes):
                if self.encoding is None and block.isascii() and b"\0" not in block:
                    yield block
                    continue
                try:
                    if decoder is None:
                        self.encoding = self.encoding or self._find_encoding(block)
                        decoder = codecs.getincrementaldecoder(self.encoding)()
                        yield decoder.decode(block).removeprefix("\ufeff").encode()
                    else:
                        yield decoder.decode(block).encode()
                except (UnicodeError, LookupError, TypeError, AttributeError) as error:
                    problem = f"{self.file.name} cannot be read as {self.encoding}"
                    raise InputError(f"{problem}; name its encoding with --encoding") from error

    def head(self) -> str:
        """Whole lines from the start: at least a few, however long."""
        text = b""
        for block in self.blocks():
            if sum(1 for _ in islice(LINE_END.finditer(text), HEAD_LINES)) == HEAD_LINES:
                return text[: after_last_line(text)].decode()
            if len(text) > MOST_LINE_BYTES:
                raise InputError(
                    f"{self.file.name} has too long lines: its first few exceed {MOST_LINE_BYTES >> 20} MiB"
                )
            text += block
        return text.decode()

    def chunks(self, dialect: Dialect) -> Iterator[bytes]:
        """The lines below the header."""
        edge = re.escape(dialect.delimiter).encode() + rb"\r\n "
        # Matches up to the quotation mark that opens an unclosed field. One inside a field, as in 5" disk, opens none.
        closed = re.compile(rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"]++|"")*+")*+' % edge)
        least_bytes = min(len(dialect.fields) << 12, 16 * CHUNK_BYTES)  # parsing has a cost for each column and chunk
        pending, to_skip = b"", dialect.skipped_lines
        for block in self.blocks():
            pending += block
            if to_skip:
                ends = list(islice(LINE_END.finditer(pending, 0, after_last_line(pending)), to_skip))
                pending, to_skip = pending[ends[-1].end() if ends else 0 :], to_skip - len(ends)
            if to_skip or len(pending) < least_bytes:
                continue
            cut = after_last_line(pending)
            if dialect.quoted and b'"' in pending and pending.count(b'"', 0, cut) % 2:
                while (match := closed.match(pending, 0, cut)) and match.end() < cut:
                    cut = after_last_line(pending, match.end())
            if cut:
                yield pending[:cut]
                pending = pending[cut:]
            elif len(pending) > MOST_LINE_BYTES:
                raise BadLineError(1, f"a line or a quoted field goes on for over {MOST_LINE_BYTES >> 20} MiB")
        if to_skip:
            pending = b"".join(pending.splitlines(keepends=True)[to_skip:])
        if pending:
            yield pending
