"""A replay: read a chunk, score it, and pass the result to each output."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import structlog
from threadpoolctl import threadpool_limits

from streamer.decode import load_priors, read_files
from streamer.events import FileSource
from streamer.pipeline import Pipeline, Processed, Result
from streamer.replay.inputs import Inputs
from streamer.replay.outputs import print_events, progress_bar, spool_beside, writing
from streamer.replay.quality import Quality
from streamer.replay.refits import Refits
from streamer.replay.scores import ExpectedWriter, ScoreWriter
from streamer.replay.summary import Summary
from streamer.report.builder import Report
from streamer.report.incidents import IncidentLog, Step
from streamer.settings import Settings
from streamer.stages import all_vectors
from streamer.state import saved

log = structlog.get_logger()


def replay(
    paths: Sequence[Path],
    settings: Settings,
    label: str | None = None,
    scores: Path | None = None,
    report: Path | None = None,
    expected: Path | None = None,
    save: Path | None = None,
) -> Summary:
    """Print the events of the files, read as one, and write the outputs that are asked for."""
    started = time.perf_counter()
    inputs, incidents = Inputs(paths), IncidentLog(settings.incidents.min_score)
    summary = Summary(inputs, settings.detector.warmup, Quality() if label else None, incidents)
    with threadpool_limits(1), progress_bar(paths) as show_progress, ExitStack() as stack:
        page = score_file = expected_file = None
        models_file = stack.enter_context(writing(save)) if save else None
        if report:
            page_file = stack.enter_context(writing(report))
            page = Report(settings, incidents, stack.enter_context(spool_beside(report)))
        if scores:
            score_file = ScoreWriter(stack.enter_context(writing(scores)), inputs)
        if expected:
            expected_file = ExpectedWriter(stack.enter_context(writing(expected)), inputs)

        refits = stack.enter_context(closing(Refits()))
        scorer = _Scorer(inputs, settings, label, bool(report or expected), refits)
        for result in scorer.results():
            for notice in result.notices:
                (log.warning if notice.warning else log.info)(notice.message, kind=notice.kind)
            summary.count_input(result, scorer.rows)
            for scored in result.scored:
                step, output = scorer.step(scored), scored.output
                summary.count_output(step)
                incidents.add(step)
                if page:
                    page.add(step)
                if score_file:
                    score_file.add(scored.batch, output.scores)
                if expected_file:
                    expected_file.add(scored.batch, output)
                printed = print_events(list(map(inputs.relocate, output.events)))
                summary.cut_short |= not (printed or report or scores or expected or save)
            if summary.cut_short:
                break
            if score_file:
                score_file.write_up_to(scorer.settled_rows)
            caption = f"rows: {summary.rows:,}  incidents: {incidents.counts.total():,}"
            show_progress(scorer.bytes_read, caption)

        summary.streams = scorer.streams()
        summary.seconds = time.perf_counter() - started
        if models_file:
            learned = saved.Learned(saved.Origin(), settings.input.key, scorer.parts())
            saved.save(models_file.buffer, [learned])
        if page:
            page.write(page_file, summary.streams, summary.for_report())
    return summary


class _Scorer:
    """Feeds the files to a pipeline, and knows how far it has come."""

    def __init__(
        self, inputs: Inputs, settings: Settings, label: str | None, bands: bool, refits: Refits
    ) -> None:
        features, priors = load_priors(settings, label, all_vectors)
        self._inputs = inputs
        models = saved.SavedModels.open(settings.detector.models, settings.input.key)
        seeds = saved.Seeds(models) if models else None
        self._decoder_state = seeds.decoder() if seeds else None
        self._chunks = read_files(inputs.paths, settings, label, features, self._decoder_state)
        origin = FileSource(str(inputs.paths[0]), 0)
        self._pipeline = Pipeline(settings, origin, priors, bands=bands, seeds=seeds, refits=refits)
        self._pipeline.load({})
        self._position = 0
        self.rows = self.bytes_read = 0
        self.settled_rows = 0
        """No row before this one can still get a score."""

    def results(self) -> Iterator[Result]:
        """One for each chunk, and one for what waits in the stage at the end."""
        for chunk in self._chunks:
            self.rows, self.bytes_read = chunk.rows, chunk.bytes_read
            self._inputs.first_rows, self._decoder_state = chunk.first_rows, chunk.state
            result = self._pipeline.process(chunk.decoded)
            if batch := chunk.decoded.batch:  # until there is one, the decoder may hold rows
                oldest = self._pipeline.oldest_offset
                self.settled_rows = int(batch.offsets.max()) + 1 if oldest is None else oldest
            yield result
        self.settled_rows = self.rows
        yield self._pipeline.finish()

    def step(self, scored: Processed) -> Step:
        """Take each scored batch, in order."""
        first, self._position = self._position, self._position + len(scored.batch)
        return Step(scored.batch, scored.output, scored.labels, first)

    def parts(self) -> dict[str, bytes]:
        """All that has been learned, once the files have been read."""
        parts = self._pipeline.dump(whole=True) | {saved.DECODER: self._decoder_state}
        return {name: part for name, part in parts.items() if part is not None}

    def streams(self) -> dict[str | None, int]:
        """The number of records of each stream. The shared one is None."""
        statuses = self._pipeline.engine.status()
        return {None if one.shared else one.key: one.records for one in statuses}
