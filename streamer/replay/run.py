"""A replay: read a chunk, score it, and pass the result to each output."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import structlog
from threadpoolctl import threadpool_limits

from streamer.decode import Chunk, load_priors, read_file
from streamer.engine import Engine, Output
from streamer.events import FileSource
from streamer.records import Batch, Feature
from streamer.replay.outputs import print_events, progress_bar, spool_beside, writing
from streamer.replay.quality import Quality
from streamer.replay.scores import ScoreWriter
from streamer.replay.summary import Summary
from streamer.report.builder import Report
from streamer.report.incidents import SHARED, IncidentLog
from streamer.settings import Settings

log = structlog.get_logger()


def replay(
    path: Path,
    settings: Settings,
    label: str | None = None,
    scores: Path | None = None,
    report: Path | None = None,
) -> Summary:
    """Print the events of the file at `path`, and write the outputs that are asked for."""
    started = time.perf_counter()
    incidents = IncidentLog(settings.incidents.min_score)
    summary = Summary(path, settings.detector.warmup, Quality() if label else None, incidents)
    scorer = _Scorer(path, settings, label)
    with threadpool_limits(1), progress_bar(path) as show_progress, ExitStack() as stack:
        page = writer = None
        if report:
            page_file = stack.enter_context(writing(report))
            spool = stack.enter_context(spool_beside(report))
            page = Report(settings, incidents, spool)
        if scores:
            writer = ScoreWriter(stack.enter_context(writing(scores)))

        for chunk, output in scorer:
            summary.count_input(chunk)
            if output and (batch := chunk.decoded.batch):
                by_stream = scorer.by_stream(batch, output)
                summary.count_output(output)
                incidents.add(by_stream, output, chunk.labels)
                if summary.quality and chunk.labels is not None:
                    summary.quality.add(output.scores, chunk.labels)
                if writer:
                    writer.add(batch, output.scores)
                if page:
                    page.add(by_stream, output, chunk.labels)
                if not print_events(output.events) and not (writer or page):
                    summary.cut_short = True
                    break
            caption = f"rows: {summary.rows:,}  incidents: {incidents.count:,}"
            show_progress(chunk.bytes_read, caption)

        summary.streams = scorer.streams()
        summary.seconds = time.perf_counter() - started
        if writer:
            writer.skip_to(summary.rows)
        if page:
            page.write(page_file, scorer.features, summary.streams, summary.for_report())
    return summary


class _Scorer:
    """The file's chunks, each with the engine's output. The engine waits for the features."""

    def __init__(self, path: Path, settings: Settings, label: str | None) -> None:
        self._path, self._settings, self._label = path, settings, label
        self._engine: Engine | None = None
        self.features: tuple[Feature, ...] = ()

    def __iter__(self) -> Iterator[tuple[Chunk, Output | None]]:
        known, priors = load_priors(self._settings, self._label)
        for chunk in read_file(self._path, self._settings, self._label, known):
            for notice in chunk.decoded.notices:
                (log.warning if notice.warning else log.info)(notice.message, kind=notice.kind)
            if not (chunk.features and chunk.decoded.batch):
                yield chunk, None
                continue
            if not self._engine:
                self.features = chunk.features
                origin = FileSource(str(self._path), 0)
                self._engine = Engine(self._settings, self.features, origin, priors)
            yield chunk, self._engine.process(chunk.decoded.batch)

    def streams(self) -> dict[str, int]:
        """The number of records of each stream."""
        statuses = self._engine.status() if self._engine else []
        return {SHARED if one.shared else one.key: one.records for one in statuses}

    def by_stream(self, batch: Batch, output: Output) -> Batch:
        """The batch with one name, SHARED, for all keys that have no model of their own."""
        if not output.shared:
            return batch
        own = self.streams()
        names: dict[str, int] = {}
        index = [names.setdefault(k if k in own else SHARED, len(names)) for k in batch.keys]
        return dataclasses.replace(
            batch, keys=list(names), key_index=np.array(index)[batch.key_index]
        )
