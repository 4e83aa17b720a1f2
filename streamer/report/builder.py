"""What the page shows, gathered from a replay and thinned to a size that a browser draws fast."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import IO, Any, TextIO

import numpy as np
from numpy.typing import NDArray

from streamer.engine import Output
from streamer.events import Event
from streamer.logs import printable
from streamer.records import Batch, Feature
from streamer.report.incidents import Incident, IncidentLog, row_of
from streamer.report.page import write_page
from streamer.report.recording import Recording
from streamer.report.thresholds import Thresholds
from streamer.report.trace import Trace
from streamer.settings.detection import DetectionSettings

OVERVIEW_POINTS, STREAM_POINTS, CLOSEUP_POINTS = 3000, 1000, 240
MOST_STREAMS = 50
PLOTTED_FEATURES = 3
_CONTEXT = 100
"""The least number of a stream's records shown before and after an incident."""


class Report:
    """`spool` is a temporary file for the records, which are read once more at the end."""

    def __init__(self, settings: DetectionSettings, incidents: IncidentLog, spool: IO[bytes]):
        self._settings, self._incidents = settings, incidents
        self._recording = Recording(spool)
        self._thresholds = Thresholds()
        self._rows = 0
        self._labelled = False

    def add(self, batch: Batch, output: Output, labels: NDArray[np.float64] | None) -> None:
        self._recording.add(batch, output, labels)
        self._thresholds.add(batch, output)
        self._rows = int(batch.offsets[-1]) + 1
        self._labelled = labels is not None

    def write(
        self,
        file: TextIO,
        features: Sequence[Feature],
        streams: Mapping[str, int],
        text: Mapping[str, Any],
    ) -> None:
        """`streams` gives each one's number of records; `text` is the summary's part."""
        incidents = self._incidents.highest()
        timelines: dict[str | None, Trace] = {}
        if self._rows:
            timelines[None] = Trace(None, 0, self._rows, OVERVIEW_POINTS)
        for stream in _notable(streams, incidents):
            timelines[stream] = Trace(stream, 0, self._rows, STREAM_POINTS)
        # A counter's column holds its total, and a category's a code: neither is worth a line.
        numbers = {one.name: index for index, one in enumerate(features) if one.kind == "number"}
        closeups = [self._closeup(incident, numbers, streams) for incident in incidents]
        traces = [*timelines.values(), *closeups]
        for block in self._recording.blocks():
            rows, keys = block["row"].copy(), block["key"].copy()
            for trace in traces:
                trace.add(block, rows, keys)
        threshold = self._settings.incidents.min_score
        counts = self._thresholds.counts | {threshold: self._incidents.count}
        data = {
            **text,
            "keyed": any(streams),
            "labelled": self._labelled,
            "threshold": threshold,
            "thresholds": sorted(counts.items()),
            "settings": _listed(self._settings),
            "streams": [
                {"key": stream and printable(stream), **trace.points()}
                for stream, trace in timelines.items()
            ],
            "incidentCount": self._incidents.count,
            "incidents": [
                _described(incident, numbers, trace)
                for incident, trace in zip(incidents, closeups, strict=True)
            ],
        }
        write_page(file, data)

    def _closeup(
        self, incident: Incident, numbers: Mapping[str, int], streams: Mapping[str, int]
    ) -> Trace:
        first, last = row_of(incident.opened), row_of(incident.last)
        if incident.last.type != "resolved":
            last = self._rows
        spacing = self._rows // max(1, streams.get(incident.stream, self._rows))
        margin = max(last - first, _CONTEXT * max(1, spacing))
        start, stop = max(0, first - margin), min(self._rows, last + margin // 2)
        columns = [numbers[name] for name in _plotted(incident, numbers)]
        return Trace(incident.stream, start, stop, CLOSEUP_POINTS, columns)


def _notable(streams: Mapping[str, int], incidents: Sequence[Incident]) -> list[str]:
    """The streams that get a timeline of their own: most incidents first, then most records."""
    counts = Counter(incident.stream for incident in incidents)
    ranked = sorted({*streams, *counts}, key=lambda s: (-counts[s], -streams.get(s, 0), s))
    return ranked[:MOST_STREAMS] if len(ranked) > 1 else []


def _plotted(incident: Incident, numbers: Mapping[str, int]) -> list[str]:
    names = [part.name for part in incident.explained.features if part.name in numbers]
    return names[:PLOTTED_FEATURES]


def _described(incident: Incident, numbers: Mapping[str, int], trace: Trace) -> dict[str, Any]:
    ends, plotted = (incident.opened, incident.last), _plotted(incident, numbers)
    return {
        "number": incident.number,
        "stream": printable(incident.stream),
        "key": printable(incident.opened.key),
        "rows": [row_of(event) for event in ends],
        "times": [_milliseconds(event) for event in ends],
        "open": incident.last.type != "resolved",
        "reason": incident.last.reason,
        "peak": incident.peak,
        "records": incident.records,
        "labelled": incident.labelled,
        "explainedRow": row_of(incident.explained),
        "features": [
            {
                "name": printable(part.name),
                "observed": _shown(part.observed),
                "expected": _shown(part.expected),
                "share": part.share,
                "plotted": part.name in plotted,
            }
            for part in incident.explained.features
        ],
        "trace": trace.points(),
    }


def _shown(value: float | str | None) -> float | str | None:
    return printable(value) if isinstance(value, str) else value


def _milliseconds(event: Event) -> int | None:
    return round(datetime.fromisoformat(event.time).timestamp() * 1000) if event.time else None


def _listed(settings: DetectionSettings) -> list[tuple[str, str]]:
    """Only the sections that decide scores: the others hold addresses and secrets."""
    sections = settings.model_dump(mode="json", include=set(DetectionSettings.model_fields))
    return [
        (f"{section}.{name}", str(value))
        for section, values in sections.items()
        for name, value in values.items()
        if value is not None
    ]
