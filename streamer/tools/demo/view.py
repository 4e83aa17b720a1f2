"""What the demo shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from streamer.events import Contribution, KafkaSource
from streamer.tools.demo.shuttle import FAULT_ROWS, Feed

_BAR_CELLS = 20


class Alert(msgspec.Struct):
    """The fields of an event that are shown."""

    id: str
    incident: str
    type: str
    score: float
    records: int
    source: KafkaSource
    features: list[Contribution]


class View:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._console = Console(highlight=False, markup=False)
        self._shown: set[str] = set()
        self._opened: dict[str, int] = {}
        self._found: set[int] = set()
        self._elsewhere: set[str] = set()
        self.progress = Progress(
            BarColumn(24),
            TextColumn("{task.completed:,.0f} of {task.total:,.0f} records"),
            TextColumn("{task.description}", style="dim"),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self.progress.add_task("", total=len(feed.messages))

    def fact(self, label: str, text: str) -> None:
        line = Table.grid()
        line.add_column(width=9, style="bold")
        line.add_column(overflow="fold")
        line.add_row(label, text)
        self._console.print(line)

    def introduce(self) -> None:
        self.fact(
            "Data",
            f"{len(self._feed.messages):,} readings of nine space shuttle sensors (UCI Statlog, "
            f"as shipped by River), arranged so that {len(self._feed.faults)} runs of "
            f"{FAULT_ROWS} recorded faults interrupt normal operation. The daemon gets no labels.",
        )

    def stream(self, status: Mapping[str, Any]) -> None:
        """Show one stream of the daemon's /status."""
        model = status["model"]
        state = f"{status['state']}, model {model['number']}" if model else "warming up"
        self.progress.update(self._task, completed=status["records"], description=state)

    def event(self, event: Alert) -> None:
        if event.type == "updated" or event.id in self._shown:
            return
        self._shown.add(event.id)
        position = event.source.offset
        number = self._opened.setdefault(event.incident, len(self._opened) + 1)
        if event.type == "resolved":
            count = f"{event.records} anomalous record{'s' * (event.records != 1)}"
            ending = f" at record {position:,}: {count}, peak score {event.score:.1f}"
            self._console.print(Text.assemble("  ", ("resolved", "green"), ending))
            return
        if fault := self._feed.fault_at(position):
            self._found.add(fault)
            truth = f"fault run {fault}, from {self._feed.faults[fault - 1].start:,}"
        else:
            self._elsewhere.add(event.incident)
            truth = "labelled normal"
        self._console.print(
            Text.assemble(
                (f"\nIncident {number} opened", "bold red"),
                f" at record {position:,}, score {event.score:.1f} ",
                (f"({truth})", "dim"),
            ),
            Padding(_contributions(event.features), (0, 2), expand=False),
        )

    def conclude(self) -> None:
        others = len(self._elsewhere)
        self._console.print()
        self.fact(
            "Result",
            f"{len(self._found)} of {len(self._feed.faults)} fault runs found, and "
            f"{others} incident{'s' * (others != 1)} on readings labelled normal.",
        )
        self.fact("Next", "streamer replay FILE.csv, or streamer check --brokers B --topic T")


def _contributions(features: Sequence[Contribution]) -> Table:
    table = Table.grid(padding=(0, 1))
    for justify in ("left", "right", "left", "right", "right"):
        table.add_column(justify=justify)
    for feature in features:
        table.add_row(
            Text(f"{feature.name} =", "bold"),
            _number(feature.observed),
            Text(" expected", "dim"),
            _number(feature.expected),
            f" {feature.share:.0%}",
            Text("━" * round(feature.share * _BAR_CELLS), "red"),
        )
    return table


def _number(value: float | str | None) -> str:
    return f"{round(value, 1) + 0:,g}" if isinstance(value, float) else str(value)
