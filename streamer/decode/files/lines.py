"""Cutting a file into rows, a block at a time with no Python call for each plain row."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from itertools import chain, compress, islice, repeat

from streamer.decode import limits
from streamer.errors import StreamerError

BOM = b"\xef\xbb\xbf"
ZEEK_FIELDS = b"#fields\t"
HEAD_ROWS, HEAD_BYTES = 1000, 2**19
"""How much of a file is looked at to find its layout and to check the settings against it."""
_BLOCK_BYTES = 2**17
"""Read at once: small enough to stay in the processor's cache."""
_ROWS_AT_ONCE = 16
"""Rows taken between two looks at their size."""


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


def without_bom(blocks: Iterable[list[bytes]]) -> Iterator[bytes]:
    """All lines. In files that were joined, any of them may start with a byte-order mark."""
    return map(bytes.removeprefix, chain.from_iterable(blocks), repeat(BOM))


def zeek_blocks(blocks: Iterable[list[bytes]], fields: bytes) -> Iterator[list[bytes]]:
    """The rows of joined Zeek logs, without the # lines, in the columns of the first `#fields`."""
    first = names = fields.split(b"\t")[1:]
    for block in blocks:
        rows = []
        for line in block:
            if line.startswith(ZEEK_FIELDS):
                names = first if line == fields else line.split(b"\t")[1:]
            if line.startswith(b"#") or not line:
                continue
            if names is not first:
                cells = line.split(b"\t")
                if len(cells) == len(names):
                    by_name = dict(zip(names, cells, strict=True))
                    line = b"\t".join(by_name.get(name, b"-") for name in first)
                else:
                    line = cells[0]  # so that it cannot pass for a row of the first log
            rows.append(line)
        yield rows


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
                text = following(taken)
                next(csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True))
                row = b"\n".join(taken)
            except csv.Error:  # a stray quote must not swallow the rows after it
                unread.extendleft(reversed(taken[1:]))
        yield row


def take(rows: Iterator[bytes], count: int, size: int) -> list[bytes]:
    """The next `count` rows, or about as many as it takes to reach `size` bytes."""
    taken: list[bytes] = []
    while size > 0 and (some := list(islice(rows, min(_ROWS_AT_ONCE, count - len(taken))))):
        taken += some
        size -= sum(map(len, some))
    return taken
