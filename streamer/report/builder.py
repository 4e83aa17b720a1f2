"""The page: what it shows, thinned to a size that a browser opens fast, in one file."""

import base64
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from importlib.resources import files
from itertools import islice
from string import Template
from typing import IO, Any, TextIO

import msgspec
import numpy as np

from streamer import wording
from streamer.events import Event, FileSource, Kind
from streamer.logs import printable
from streamer.report.incidents import IncidentLog, ListedIncident, Step, row_of
from streamer.report.recording import REASONS, Recording
from streamer.report.trace import Trace, most_points
from streamer.settings import Settings
from streamer.settings.detection import DetectionSettings

OVERVIEW_POINTS, STREAM_POINTS, CLOSEUP_POINTS = 100_000, 400_000, 150_000
"""Of the overview, of all streams' timelines together, and of all close-ups together.

They are the detail that a zoom can show. At these sizes they add some megabytes to the page.
"""
MOST_STREAMS = 50
"""Streams that get a timeline of their own."""
PLOTTED_FEATURES = 3
"""As many panels as fit beside the list of incidents."""
THRESHOLDS = (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0)
"""Values of `incidents.min_score` for which the page counts the novelties."""
_MARGIN = 100
"""The least number of a stream's records shown before an incident."""
_COMPRESSION = 3
"""zlib's level. A low one, since a page is written once and seldom sent."""
_CONTEXT_FIELDS, _CONTEXT_VALUES, _CONTEXT_LENGTH = 8, 5, 200
"""Fields, values of each, and characters of each, that an incident's context may show."""


class Report:
    """`spool` is a temporary file for the records, which are read again at the end."""

    def __init__(self, settings: Settings, incidents: IncidentLog, spool: IO[bytes]) -> None:
        self._settings, self._incidents = settings, incidents
        self._unit = wording.units_of(settings)
        self._recording = Recording(spool)
        self._novelties = dict.fromkeys(THRESHOLDS, 0)
        self._records = 0
        self._labelled = False
        self._plottable: set[str] = set()

    def add(self, step: Step) -> None:
        self._recording.add(step)
        for before, after in step.output.peaks:  # the setting only filters, so the peaks decide
            for threshold in THRESHOLDS:
                self._novelties[threshold] += before <= threshold < after < math.inf
        self._records += len(step.batch)
        self._labelled = self._labelled or step.labels is not None
        self._plottable.update(one.name for one in step.batch.features if one.kind != "category")

    def write(
        self, file: TextIO, streams: Mapping[str | None, int], text: Mapping[str, Any]
    ) -> None:
        """`streams` gives each one's number of records; `text` is the summary's part."""
        log = self._incidents
        incidents, stretches = log.highest(), log.stretches.longest()
        notable = _notable(streams, log.by_stream)
        names = [*notable, *(one.stream for one in incidents), *(one.stream for one in stretches)]
        names += [key for one in incidents for key in one.keys]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        sizes, spans = self._count(notable, incidents)

        timelines: dict[str | None, Trace] = {}
        if self._records:
            timelines[None] = Trace(None, 0, self._records, OVERVIEW_POINTS)
        bins = most_points([sizes[one] for one in notable], STREAM_POINTS)
        timelines |= {one: Trace(one, 0, sizes[one], bins) for one in notable if sizes[one]}
        around = [
            _around(incident, span, sizes[incident.shown])
            for incident, span in zip(incidents, spans, strict=True)
        ]
        bins = most_points([stop - start for start, stop in around], CLOSEUP_POINTS)
        closeups = [
            Trace(incident.shown, start, stop, bins, self._plotted(incident))
            for incident, (start, stop) in zip(incidents, around, strict=True)
        ]
        for block in self._recording.blocks():
            for trace in (*timelines.values(), *closeups):
                trace.add(block)

        threshold = self._settings.incidents.min_score
        by_hash = {hash(name): number for name, number in numbers.items()}
        data = {
            **text,
            "keyed": any([*streams, *names]),
            "labelled": self._labelled,
            "reasons": [wording.WITHHELD[reason] for reason in REASONS],
            "threshold": threshold,
            "thresholds": sorted((self._novelties | {threshold: log.counts["novelty"]}).items()),
            "settings": _listed(self._settings),
            "names": list(map(printable, numbers)),
            "everything": "All keys" if None in streams else f"All {len(streams):,} streams",
            "streams": [
                {
                    "stream": None if stream is None else numbers[stream],
                    "counts": log.counts if stream is None else log.by_stream[stream],
                    "figures": None
                    if stream is None
                    else _figures(trace, sizes[stream], log.by_stream[stream]),
                    **trace.points(by_hash),
                }
                for stream, trace in timelines.items()
            ],
            "stretchCount": log.stretches.count,
            "stretches": [
                {
                    "stream": numbers[one.stream],
                    "rows": one.rows,
                    "times": [time * 1000 for time in one.times],
                    "found": one.found,
                }
                for one in sorted(stretches, key=lambda one: one.rows)
            ],
            "incidents": [
                self._described(incident, numbers, trace)
                for incident, trace in zip(incidents, closeups, strict=True)
            ],
        }
        _write_page(file, data)

    def _count(
        self, streams: Iterable[str], incidents: Sequence[ListedIncident]
    ) -> tuple[Counter[str], list[list[int]]]:
        """Each stream's records, and how many of them came before each incident's two ends."""
        sizes = Counter(dict.fromkeys([*streams, *(one.shown for one in incidents)], 0))
        spans = np.zeros((len(incidents), 2), np.int64)
        for block in self._recording.blocks():
            for stream in sizes:
                sizes[stream] += len(block.indexes(stream))
            for span, one in zip(spans, incidents, strict=True):
                ends = (one.start - block.first, one.end - block.first)
                span += np.searchsorted(block.indexes(one.shown), ends)
        return sizes, spans.tolist()

    def _plotted(self, incident: ListedIncident) -> list[str]:
        names = [part.name for part in incident.explained.features if part.name in self._plottable]
        return names[:PLOTTED_FEATURES]

    def _described(
        self, incident: ListedIncident, numbers: Mapping[str, int], trace: Trace
    ) -> dict[str, Any]:
        ends, plotted = (incident.opened, incident.last), self._plotted(incident)
        explained = incident.explained
        return {
            "number": incident.number,
            "kind": incident.opened.kind,
            "stream": numbers[incident.stream],
            "keys": [numbers[key] for key in incident.keys],
            "keyCount": incident.last.key_count,
            "rows": [row_of(event) for event in ends],
            "times": [_milliseconds(event) for event in ends],
            "open": incident.last.type != "resolved",
            "reason": incident.last.reason,
            "peak": incident.peak,
            "records": incident.records,
            "labelled": incident.labelled,
            "explainedRow": row_of(explained),
            "finding": wording.finding(
                explained.kind, explained.features, self._unit, explained.records
            ),
            "features": [
                {
                    "name": printable(part.name),
                    "unit": printable(self._unit(part.name)),
                    "observed": _shown(part.observed, explained.kind),
                    "expected": _shown(part.expected, explained.kind),
                    "share": part.share,
                    "plotted": part.name in plotted,
                }
                for part in explained.features
            ],
            **_context(incident.with_context),
            "trace": trace.points({}, gaps=incident.opened.kind == "silence"),
        }


def _around(incident: ListedIncident, span: Sequence[int], size: int) -> tuple[int, int]:
    """The first and the end record of an incident's close-up, among its stream's `size`."""
    first, last = span[0], span[1] if incident.last.type == "resolved" else size
    margin = max(last - first, _MARGIN)
    # A drift shows only against the stream's distant past.
    start = 0 if incident.opened.kind == "drift" else max(0, first - margin)
    return start, min(size, last + margin // 2)


def count_figures(counts: Mapping[Kind, int]) -> list[tuple[str, str]]:
    """The header's numbers of incidents. Drift and silence appear only where there is some."""
    figures = [("Incidents", sum(counts.values()))]
    figures += [(f"Of them {k}", n) for k, n in sorted(counts.items()) if k != "novelty" and n]
    return [(name, f"{count:,}") for name, count in figures]


def _figures(trace: Trace, size: int, counts: Mapping[Kind, int]) -> list[tuple[str, str]]:
    figures = [("Records", f"{size:,}"), *count_figures(counts)]
    if trace.scored:
        figures.append(("Anomalous", f"{trace.anomalous / trace.scored:.2%}"))
    if trace.normal:
        figures.append(("False alarms", f"{trace.false_alarms / trace.normal:.2%}"))
    return figures


def _notable(
    streams: Mapping[str | None, int], incidents: Mapping[str, Counter[Kind]]
) -> list[str]:
    """The streams that get a timeline of their own: most incidents first, then most records."""
    counts = Counter({stream: kinds.total() for stream, kinds in incidents.items()})
    keys = {key for key in (*streams, *counts) if key is not None}
    ranked = sorted(keys, key=lambda s: (-counts[s], -streams.get(s, 0), s))
    return ranked[:MOST_STREAMS] if len(ranked) > 1 or (None in streams and any(ranked)) else []


def _context(event: Event | None) -> dict[str, Any]:
    def clipped(text: str) -> str:
        return printable(text[:_CONTEXT_LENGTH]) + "…" * (len(text) > _CONTEXT_LENGTH)

    fields = islice(event.context.items(), _CONTEXT_FIELDS) if event else ()
    example = event.example if event else None
    return {
        "context": [
            (clipped(name), [(clipped(one.value), one.count) for one in tallies[:_CONTEXT_VALUES]])
            for name, tallies in fields
        ],
        "exampleRow": example.row if isinstance(example, FileSource) else None,
    }


def _shown(value: float | str | None, kind: Kind) -> float | str | None:
    if kind == "silence" and isinstance(value, float):
        return wording.duration(value)
    return printable(value) if isinstance(value, str) else value


def _milliseconds(event: Event) -> int | None:
    return round(datetime.fromisoformat(event.time).timestamp() * 1000) if event.time else None


def _listed(settings: DetectionSettings) -> list[tuple[str, str]]:
    """Only the sections that decide scores: the others hold addresses and secrets."""
    sections = settings.model_dump(mode="json", include=set(DetectionSettings.model_fields))
    listed = []
    for section, values in sections.items():
        named = values.items() if isinstance(values, dict) else enumerate(values)
        listed += [(f"{section}.{name}", str(value)) for name, value in named if value is not None]
    return listed


def _write_page(file: TextIO, data: Mapping[str, Any]) -> None:
    """Users' text enters only as compressed JSON, which the page's scripts show as text."""
    from plotly.offline import get_plotlyjs  # slow to import, and most replays write no page

    def asset(name: str) -> str:
        return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")

    page = Template(asset("page.html")).substitute(
        style=asset("page.css"),
        data=base64.b64encode(zlib.compress(msgspec.json.encode(data), _COMPRESSION)).decode(),
        plotly=get_plotlyjs(),
        script="".join(map(asset, ("traces.js", "plots.js", "page.js"))),
    )
    file.write(page)
