"""Starting and stopping the daemon."""

import signal
import threading
from concurrent import futures
from contextlib import ExitStack, closing

import structlog
from threadpoolctl import threadpool_limits

from streamer.daemon.advice import Advice
from streamer.daemon.assignment import Assignment
from streamer.daemon.context import Context
from streamer.daemon.feedback import FeedbackLog
from streamer.daemon.loop import loop
from streamer.daemon.monitor import Board, Monitor
from streamer.daemon.workers import Workers
from streamer.decode import load_priors
from streamer.errors import StreamerError
from streamer.export import Alertmanager, Metrics, Notifier, serve
from streamer.kafka import clients, topics
from streamer.kafka.client import Interrupted
from streamer.kafka.noise import quieten_clients
from streamer.settings import Settings

log = structlog.get_logger()


def run(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, and then hand the partitions over."""
    stop = _stop_on_signals()
    quieten_clients()
    kafka, board, systemd = settings.kafka, Board(), Notifier()
    with ExitStack() as running:
        running.enter_context(threadpool_limits(1))
        context = _context(settings)
        running.enter_context(closing(context.alertmanager))
        running.enter_context(
            closing(serve(settings.http, context.metrics, board.health, lambda: board.statuses))
        )
        following = context.workers.start(context.feedback.follow)
        running.callback(futures.wait, [following], 2.0)
        running.enter_context(closing(context.feedback))
        advice = Advice(context)
        try:
            assignment = running.enter_context(Assignment(context, advice))
        except Interrupted as error:
            raise StreamerError(f"cannot reach Kafka at {kafka.brokers}: {error}") from error
        monitor = Monitor(context, assignment, advice, board, systemd, following)

        board.health.ready = True
        systemd.ready()
        log.info("started", **kafka.model_dump(include={"topic", "group", "client", "guarantee"}))
        loop(assignment, monitor, context.workers.finished, stop)
        log.info("stopping")
        context.feedback.close()  # it winds down during the handover
        board.health.ready = False
        systemd.stopping()
    log.info("stopped")


def _context(settings: Settings) -> Context:
    client = clients.choose(settings.kafka)
    features, priors = load_priors(settings)
    partitions = topics.prepare(settings.kafka)
    metrics = Metrics(settings)
    return Context(
        settings=settings,
        client=client,
        partitions=partitions,
        features=features,
        priors=priors,
        workers=Workers(),
        feedback=FeedbackLog(client, settings.kafka),
        metrics=metrics,
        alertmanager=Alertmanager(settings, metrics),
    )


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def request_stop(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait for the handover

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    return stop
