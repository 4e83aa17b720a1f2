"""A partition's decoder and engine, with the refits moved to a worker."""

import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

import structlog

from streamer.daemon.context import Context
from streamer.decode import Decoded, Decoder
from streamer.engine import Engine, Fitted, Output, Refit
from streamer.events import KafkaSource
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
        self._decoded: Decoded | None = None
        self._stalled = 0
        """Refits to be delivered before the batch is tried again."""
        self.decoder = Decoder(context.settings, features or context.features)
        self.engine: Engine | None = None
        """None until there are features, and state or records."""
        if parts:
            self.engine = self._new_engine()
            self.engine.load(parts)
            self._submit_refits(self.engine)

    @property
    def busy(self) -> bool:
        return self._decoded is not None

    def begin(self, messages: Messages) -> None:
        """If this raises Unavailable, none of the messages has been consumed."""
        self._decoded = self.decoder.decode(messages)
        if self._decoded.batch:
            self.engine = self.engine or self._new_engine()
            self.engine.push(self._decoded.batch)

    def finish(self) -> tuple[Decoded, Output | None] | None:
        """None if there is no batch, or it needs a model that is still being fitted."""
        if self.engine:
            self._deliver_refits(self.engine)
        if self._decoded is None or self._stalled:
            return None
        output = None
        if self._decoded.batch and self.engine:
            output = self.engine.advance()
            self._submit_refits(self.engine)
            if output is None:
                # A try costs time for every waiting key, so with many it is not made for each.
                self._stalled = (len(self._refits) + 7) // 8
                return None
        decoded, self._decoded = self._decoded, None
        return decoded, output

    def close(self) -> None:
        for _, future in self._refits:
            future.cancel()

    def _submit_refits(self, engine: Engine) -> None:
        for refit in engine.take_refits():
            self._refits.append((refit, self._context.workers.enqueue(partial(self._fit, refit))))

    def _deliver_refits(self, engine: Engine) -> None:
        while self._refits and self._refits[0][1].done():
            refit, future = self._refits.popleft()
            engine.deliver(refit, future.result())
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

    def _new_engine(self) -> Engine:
        settings = self._context.settings
        assert self.decoder.features is not None
        return Engine(
            settings,
            self.decoder.features,
            KafkaSource(settings.kafka.topic, self._partition, 0),
            self._context.priors,
            explain_all=settings.kafka.anomalies_topic is not None,
        )
