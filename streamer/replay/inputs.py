"""The files of a replay. The engine counts rows on through all of them, and users in each."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from streamer.events import Event, FileSource, Source


@dataclass
class Inputs:
    """
    >>> inputs = Inputs([Path("a.csv"), Path("b.csv")], first_rows=(0, 100))
    >>> inputs.locate(99), inputs.describe(100)
    (FileSource(file='a.csv', row=99), 'row 0 of b.csv')
    """

    paths: Sequence[Path]
    first_rows: Sequence[int] = (0,)
    """The first row of each file that has been opened."""

    @property
    def several(self) -> bool:
        return len(self.paths) > 1

    def locate(self, row: int) -> FileSource:
        """The file that holds a row of the whole input, and the row's number there."""
        index = bisect_right(self.first_rows, row) - 1
        return FileSource(str(self.paths[index]), row - self.first_rows[index])

    def describe(self, row: int) -> str:
        place = self.locate(row)
        return f"row {place.row} of {place.file}" if self.several else f"row {row}"

    def relocate(self, event: Event) -> Event:
        """The event with its rows counted in their own files."""

        def own(source: Source | None) -> Source | None:
            return self.locate(source.row) if isinstance(source, FileSource) else source

        return replace(event, source=own(event.source), example=own(event.example))
