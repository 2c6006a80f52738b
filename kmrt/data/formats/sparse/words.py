"""The text formats are cut into words by NumPy, and pyarrow turns those into numbers, a chunk of lines at a time."""

import bisect
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrow import to_vector
from kmrt.data.files import InputFile
from kmrt.data.formats.containers import check_unpacked
from kmrt.errors import InputError
from kmrt.rows import Array

CHUNK_CHARACTERS = 1 << 20
LONGEST_LINE = 1 << 26
_SHOWN = 40


@contextmanager
def open_text(file: InputFile, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Give the content with plain line ends. Only comments may hold more than ASCII, so no encoding is guessed."""
    with file.stream() as stream:
        found = "utf-16" if stream.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    with file.stream() as stream:
        try:
            text = io.TextIOWrapper(stream, encoding or found, errors="replace")
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is no text encoding, such as utf-8") from None
        try:
            yield text
        finally:
            text.detach()


def chunks(file: InputFile, text: io.TextIOWrapper, line: int = 1) -> Iterator[tuple[int, bytes]]:
    """Yield whole lines, with the number of the first."""
    total = 0
    while chunk := text.read(CHUNK_CHARACTERS):
        if len(rest := text.readline(LONGEST_LINE)) == LONGEST_LINE:
            last = line + chunk.count("\n")
            raise InputError(f"{file.name}, line {last}: it is longer than {LONGEST_LINE >> 20} MiB")
        content = (chunk + rest).removesuffix("\n").encode() + b"\n"
        check_unpacked(file, total := total + len(content))
        yield line, content
        line += content.count(b"\n")


class Words:
    """These are the words of some lines, without the comments. They end at white space, or at `separator`."""

    def __init__(self, file: InputFile, first_line: int, content: bytes, comment: bytes, separator: int = 32) -> None:
        self._file, self.first_line, n_comments = file, first_line, 0
        if comment in content:
            content, n_comments = re.subn(rb"(?m)^[ \t]*" + comment + rb".*", b"", content)
            content = re.sub(comment + rb".*", b"", content)
        self.bytes = text = np.frombuffer(content, np.uint8)
        self._inside = (text != 32) & (text != 10) & (text != 9) & (text != separator)
        self.starts, self.ends = np.flatnonzero(np.diff(self._inside, prepend=False)).reshape(-1, 2).T
        self.line_ends = np.flatnonzero(text == 10)
        self.line_starts = np.append(0, np.searchsorted(self.starts, self.line_ends))  # each line's first word
        self.counts = np.diff(self.line_starts)
        n_filled = int(np.count_nonzero(self.counts))
        self.lines = {"row": n_filled, "comment": n_comments, "blank": len(self.counts) - n_filled - n_comments}

    def texts(self, wanted: Array | None = None) -> Any:
        """Return the words as a pyarrow array, which is null where they are not wanted."""
        offsets = np.append(0, (self.ends - self.starts).cumsum()).astype(np.int32)
        valid = None if wanted is None else pa.py_buffer(np.packbits(wanted, bitorder="little"))
        buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(self.bytes[self._inside])]
        return pa.Array.from_buffers(pa.string(), len(self.starts), buffers)

    def numbers(self, wanted: Array | None = None) -> Array:
        """Return a number for each word, and NaN for those that are not wanted."""
        texts = self.texts(wanted)
        try:
            return to_vector(texts.cast(pa.float64()))
        except pa.ArrowException:
            word = bisect.bisect(range(len(texts)), False, key=lambda last: not _are_numbers(texts[: last + 1]))
            raise self.error(word, "is not a number") from None

    def line_at(self, position: int) -> int:
        return self.first_line + int(np.searchsorted(self.line_ends, position))

    def error(self, word: int, problem: str) -> InputError:
        text = self.bytes[self.starts[word] : self.ends[word]][:_SHOWN].tobytes().decode(errors="replace")
        return InputError(f"{self._file.name}, line {self.line_at(self.starts[word])}: {text!r} {problem}")

    def indexes(self, numbers: Array, words: Array, least: int, most: int, kind: str) -> Array:
        """Return the numbers of those words, which must be whole and within the range."""
        found = numbers[words]
        if (wrong := ~((found >= least) & (found <= most) & (found == np.floor(found)))).any():
            raise self.error(words[wrong.argmax()], f"is not a {kind} from {least} to {most:,}")
        whole: Array = found.astype(np.int64)
        return whole


def _are_numbers(texts: Any) -> bool:
    try:
        texts.cast(pa.float64())
    except (pa.ArrowException, UnicodeError):
        return False
    return True
