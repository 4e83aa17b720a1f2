"""A partition's decoder and pipeline, with the refits moved to a worker."""

import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

import structlog

from streamer.daemon.context import Context
from streamer.decode import Decoder
from streamer.engine import Fitted, Refit
from streamer.events import KafkaSource
from streamer.pipeline import Pipeline, Result
from streamer.records import Feature, Messages

log = structlog.get_logger()


class Scorer:
    """Takes one batch at a time: `begin` it, then call `finish` until it gives the result."""

    def __init__(
        self,
        context: Context,
        partition: int,
        features: tuple[Feature, ...] | None,
        parts: Mapping[str, bytes],
    ) -> None:
        self._context, self._partition = context, partition
        self._refits: deque[tuple[Refit, Future[Fitted | None]]] = deque()
        self._stalled = 0
        """Refits to be delivered before the batch is tried again."""
        settings = context.settings
        self.decoder = Decoder(settings, features or context.features)
        self.pipeline = Pipeline(
            settings,
            KafkaSource(settings.kafka.topic, partition, 0),
            context.priors,
            decoder=self.decoder,
            explain_all=settings.kafka.anomalies_topic is not None,
        )
        self.pipeline.load(parts)
        self._submit_refits()

    @property
    def busy(self) -> bool:
        return self.pipeline.busy

    def begin(self, messages: Messages) -> None:
        """If this raises Unavailable, none of the messages has been consumed."""
        self.pipeline.push(self.decoder.decode(messages))

    def finish(self) -> Result | None:
        """None if there is no batch, or it needs a model that is still being fitted."""
        self._deliver_refits()
        if not self.busy or self._stalled:
            return None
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
            self._refits.append((refit, self._context.workers.enqueue(partial(self._fit, refit))))

    def _deliver_refits(self) -> None:
        while self._refits and self._refits[0][1].done():
            refit, future = self._refits.popleft()
            self.pipeline.deliver(refit, future.result())
            self._stalled = max(0, self._stalled - 1)

    def _fit(self, refit: Refit) -> Fitted | None:
        started = time.monotonic()
        try:
            fitted = refit.run()
        except Exception as error:
            self._context.metrics.refit_failed()
            log.warning(
                "a refit failed; the last model stays", partition=self._partition, error=repr(error)
            )
            return None
        self._context.metrics.refit_done(time.monotonic() - started, fitted.iterations)
        return fitted
