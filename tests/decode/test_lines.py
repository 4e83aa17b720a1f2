"""Where a file's blocks happen to end changes none of its rows."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from streamer.decode.files.lines import line_blocks, table_rows

sizes = st.integers(1, 9)


class Pipe(io.BytesIO):
    """Gives at most `size` bytes at a time."""

    def __init__(self, content, size):
        super().__init__(content)
        self._size = size

    def read1(self, _):
        return super().read1(self._size)


@given(st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\r\n"])).map(b"".join), sizes)
def test_any_line_end_is_found_across_blocks(content, size):
    lines = [line for block in line_blocks(Pipe(content, size)) for line in block]
    assert lines == content.splitlines()


@given(st.lists(st.lists(st.text('aü,"\n'), max_size=3).map(lambda cells: ["x", *cells])), sizes)
def test_the_rows_that_csv_wrote_are_read_back_across_blocks(table, size):
    text = io.StringIO()
    csv.writer(text).writerows(table)
    rows = table_rows(line_blocks(Pipe(text.getvalue().encode(), size)), ",")
    assert [next(csv.reader([row.decode()])) for row in rows] == table
