"""A partition's decoder and pipeline, with the refits moved to a worker."""

import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

import structlog

from streamer.daemon.shared import Shared
from streamer.decode import Decoder
from streamer.engine import Refit, Refitted, StreamStatus
from streamer.events import KafkaSource
from streamer.kafka.client import Place
from streamer.kafka.forwarded import unwrapped
from streamer.pipeline import Pipeline, Result
from streamer.records import Feature, Messages, Priors
from streamer.settings import Settings
from streamer.state.saved import SavedModels, Seeds

log = structlog.get_logger()


def new_pipeline(
    settings: Settings,
    place: Place,
    features: tuple[Feature, ...] | None,
    priors: Priors,
    models: SavedModels | None = None,
) -> tuple[Decoder, Pipeline]:
    kafka, decoder = settings.kafka, Decoder(settings, features, topic=place.topic)
    return decoder, Pipeline(
        settings,
        KafkaSource(*place, 0),
        priors,
        decoder=decoder,
        explain_all=kafka.anomalies_topic is not None,
        bands=bool(kafka.scores_topic and kafka.scores_expected),
        seeds=Seeds(models, *place) if models else None,
    )


class Scorer:
    """Takes one batch at a time: `begin` it, then call `finish` until it gives the result."""

    def __init__(
        self,
        shared: Shared,
        settings: Settings,
        place: Place,
        parts: Mapping[str, bytes],
        features: tuple[Feature, ...] | None = None,
    ) -> None:
        """`settings` differ from the daemon's only while input is read again after a crash."""
        self._shared, self._place, self._label = shared, place, shared.label(place)
        self._refits: deque[tuple[Refit, Future[Refitted | None]]] = deque()
        self._stalled = 0
        """Refits to be delivered before the batch is tried again."""
        self.decoder, self.pipeline = new_pipeline(
            settings, place, features or shared.features, shared.priors, shared.models
        )
        self.pipeline.load(parts)
        self._submit_refits()

    @property
    def busy(self) -> bool:
        return self.pipeline.busy

    def begin(self, messages: Messages) -> None:
        """If this raises Unavailable, none of the messages has been consumed."""
        if self._shared.settings.kafka.rekey:
            messages = unwrapped(messages, self._place)
        self.pipeline.push(self.decoder.decode(messages))

    def begin_held(self) -> None:
        """Begin with the first messages that the decoder holds, so that the state can be stored."""
        self.pipeline.push(self.decoder.flush())

    def streams(self) -> list[StreamStatus]:
        return self.pipeline.engine.status()

    def finish(self) -> Result | None:
        """None if there is no batch, or it needs a model that is still being fitted."""
        self._deliver_refits()
        if not self.busy or self._stalled:
            return None
        with self._shared.refits.paused():
            result = self.pipeline.advance()
        self._submit_refits()
        if result is None:
            # A try costs time for every waiting key, so with many it is not made for each.
            self._stalled = (len(self._refits) + 7) // 8
        return result

    def close(self) -> None:
        for _, future in self._refits:
            future.cancel()

    def _submit_refits(self) -> None:
        for refit in self.pipeline.take_refits():
            self._refits.append((refit, self._shared.refits.submit(partial(self._fit, refit))))

    def _deliver_refits(self) -> None:
        while self._refits and self._refits[0][1].done():
            refit, future = self._refits.popleft()
            self.pipeline.deliver(refit, future.result())
            self._stalled = max(0, self._stalled - 1)

    def _fit(self, refit: Refit) -> Refitted | None:
        started, metrics = time.monotonic(), self._shared.metrics
        try:
            fitted = refit.run()
        except Exception as error:
            metrics.refits.labels("failed").inc()
            log.warning(
                "a refit failed; the last model stays", partition=self._label, error=repr(error)
            )
            return None
        metrics.refits.labels("ok").inc()
        metrics.refit_seconds.observe(time.monotonic() - started)
        if fitted.fitted:  # Or it has only measured drift.
            metrics.refit_iterations.observe(fitted.fitted.iterations)
        return fitted
