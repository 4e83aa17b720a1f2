"""Cutting a file into rows, a block at a time with no Python call for each plain row."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from itertools import chain, compress, islice, repeat

from streamer.decode import limits
from streamer.errors import StreamerError

BOM = b"\xef\xbb\xbf"
_BLOCK_BYTES = 2**17
_ROWS_AT_ONCE = 16


def line_blocks(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    """Lines without their ends, which may be LF, CRLF or CR. A pipe's are given as they come."""
    rest = b""
    while data := stream.read1(_BLOCK_BYTES):
        lines = (rest + data).splitlines()
        if len(lines[0]) > limits.MESSAGE_BYTES:  # only the first can be longer than a block
            raise StreamerError(f"a line may have {limits.MESSAGE_BYTES} bytes; one has more")
        rest = b"" if data.endswith(b"\n") else lines.pop()
        if data.endswith(b"\r"):  # perhaps half of a CRLF
            rest += b"\r"
        yield lines
    yield rest.splitlines()


def line_messages(blocks: Iterable[list[bytes]], comments: bool) -> Iterator[bytes]:
    """The lines that are neither blank nor, with `comments`, start with #."""
    for line in chain.from_iterable(blocks):
        line = line.removeprefix(BOM).strip()
        if line and not (comments and line.startswith(b"#")):
            yield line


def table_rows(blocks: Iterator[list[bytes]], delimiter: str) -> Iterator[bytes]:
    """The rows that are not blank. One with a line break in quotes spans several lines."""
    blank = delimiter.encode() + b' \t\n"'

    def rows_of(block: list[bytes]) -> Iterator[bytes]:
        if b'"' in b"".join(block):
            block = list(_joined(deque(block), blocks, delimiter))
        return compress(block, map(bytes.strip, block, repeat(blank)))

    return chain.from_iterable(map(rows_of, blocks))


def _joined(unread: deque[bytes], blocks: Iterator[list[bytes]], delimiter: str) -> Iterator[bytes]:
    """The rows that start in `unread`, and in any of `blocks` that it takes to end one."""

    def following(taken: list[bytes]) -> Iterator[str]:
        while True:
            yield taken[-1].decode() + "\n"
            if not unread:
                unread.extend(next(filter(None, blocks), ()))
            if not unread:
                return
            taken.append(unread.popleft())

    while unread:
        row = unread.popleft()
        if row.count(b'"') % 2:
            taken = [row]
            try:
                next(split_cells(following(taken), delimiter, strict=True))
                row = b"\n".join(taken)
            except csv.Error:  # a stray quote must not swallow the rows after it
                unread.extendleft(reversed(taken[1:]))
        yield row


def split_cells(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    """The cells of each row."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def take(rows: Iterator[bytes], count: int, size: int) -> list[bytes]:
    """The next `count` rows, or about as many as it takes to reach `size` bytes."""
    taken: list[bytes] = []
    while size > 0 and (some := list(islice(rows, min(_ROWS_AT_ONCE, count - len(taken))))):
        taken += some
        size -= sum(map(len, some))
    return taken
