"""What the demo shows."""

from collections import Counter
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
_LASTING_RECORDS = 10


class Alert(msgspec.Struct):
    """The fields of an event that are shown."""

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
        self._open: dict[str, tuple[int, Alert]] = {}
        self._found: set[int] = set()
        self._elsewhere: Counter[str] = Counter()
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

    def begin(self, url: str) -> None:
        self.fact("Metrics", f"{url}/metrics")
        self._console.print()

    def stream(self, status: Mapping[str, Any]) -> None:
        """Show one stream of the daemon's /status."""
        model = status["model"]
        state = f"{status['state']}, model {model['number']}" if model else "warming up"
        self.progress.update(self._task, completed=status["records"], description=state)

    def event(self, event: Alert) -> None:
        """An incident is shown when it ends, since only then is it known to have been brief."""
        opened, _ = self._open.get(event.incident, (event.source.offset, None))
        self._open[event.incident] = opened, event
        if event.type == "resolved":
            self._incident(*self._open.pop(event.incident))

    def conclude(self) -> None:
        for opened, last in self._open.values():
            self._incident(opened, last)
        self._console.print()
        self.fact(
            "Result",
            f"{len(self._found)} of {len(self._feed.faults)} fault runs found. Incidents in "
            f"readings that the data set labels normal: {self._elsewhere['lasting']} lasting, and "
            f"{self._elsewhere['spike']} brief spikes, which incidents.min_score can thin out.",
        )
        self.fact("Next", "streamer replay FILE.csv, or streamer check --brokers B --topic T")

    def _incident(self, opened: int, last: Alert) -> None:
        faults = self._feed.faults_between(opened, last.source.offset)
        self._found.update(faults)
        kind = "lasting" if faults or last.records >= _LASTING_RECORDS else "spike"
        self._elsewhere[kind] += not faults
        if kind == "spike":
            main = last.features[0]
            self._console.print(
                f"  spike at record {opened:,}, score {last.score:.1f}: "
                f"{main.name} = {_number(main.observed)}, expected {_number(main.expected)}",
                style="dim",
            )
            return
        truth = ", ".join(f"fault run {number}" for number in faults) or "labelled normal"
        self._console.print(
            Text.assemble(
                (f"\nIncident at record {opened:,}", "bold red"),
                f": {last.records} anomalous records, peak score {last.score:.1f} ",
                (f"({truth})", "dim"),
            ),
            Padding(_contributions(last.features), (0, 2, 1, 2), expand=False),
        )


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
