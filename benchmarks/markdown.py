"""Every benchmark prints its tables as Markdown, for the pages of docs/."""

from collections.abc import Iterable


def print_table(rows: Iterable[list[str]]) -> None:
    """The first row is the header. Each row is printed as soon as it has been measured."""
    for number, cells in enumerate(rows):
        print(f"| {' | '.join(cells)} |", flush=True)
        if number == 0:
            print("| --- " * len(cells) + "|")
    print()
