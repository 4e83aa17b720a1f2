"""Starting and stopping the daemon."""

import faulthandler
import signal
import threading
from concurrent import futures
from contextlib import ExitStack, closing

import structlog
from threadpoolctl import threadpool_limits

from streamer.daemon.advice import Advice
from streamer.daemon.assignment import HANDOVER_TIMEOUT, Assignment
from streamer.daemon.commands import CommandLog
from streamer.daemon.commit import Committer
from streamer.daemon.loop import loop
from streamer.daemon.monitor import Board, Monitor
from streamer.daemon.rekey import Rekeyer
from streamer.daemon.shared import Shared
from streamer.daemon.watch import TopicWatch
from streamer.daemon.workers import Workers
from streamer.decode import load_priors
from streamer.export import Alertmanager, Metrics, Notifier, serve
from streamer.kafka import clients, topics
from streamer.kafka.noise import quieten_clients
from streamer.kafka.triage import at_once
from streamer.settings import Settings
from streamer.stages import all_vectors

log = structlog.get_logger()

_EXIT_WITHIN = HANDOVER_TIMEOUT + 13
"""Seconds after a signal at which the process ends, wherever it is. Kubernetes allows 30."""


def run(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, and then hand the partitions over."""
    stop = _stop_on_signals()
    quieten_clients()
    kafka, board, systemd = settings.kafka, Board(), Notifier()
    with ExitStack() as running:
        running.enter_context(threadpool_limits(1))
        shared = _shared(settings)
        running.enter_context(closing(shared.alertmanager))
        server = serve(
            settings.http,
            shared.metrics,
            board.health,
            lambda: board.statuses,
            board.inspections.get,
        )
        running.enter_context(closing(server))
        followers = [shared.workers.start(one.follow) for one in (shared.commands, shared.watch)]
        running.callback(futures.wait, followers, 2.0)
        running.enter_context(closing(shared.commands))
        running.enter_context(closing(shared.watch))
        advice, rekeyer = Advice(shared), running.enter_context(closing(Rekeyer(shared)))
        if kafka.rekey:
            followers.append(shared.workers.start(rekeyer.follow))
        with at_once(kafka):
            assignment = running.enter_context(Assignment(shared, advice, rekeyer))
        monitor = Monitor(shared, assignment, advice, board, systemd, followers)

        board.health.ready = True
        systemd.ready()
        log.info("started", **kafka.model_dump(include={"topic", "group", "client", "guarantee"}))
        loop(assignment, monitor, shared.workers.finished, stop)
        log.info("stopping")
        shared.commands.close()  # it winds down during the handover
        board.health.ready = False
        systemd.stopping()
    log.info("stopped")


def _shared(settings: Settings) -> Shared:
    kafka = settings.kafka
    client = clients.choose(kafka)
    features, priors = load_priors(settings, vectors=all_vectors)
    topics.prepare(kafka)
    watch, metrics = TopicWatch(kafka), Metrics(settings)
    with at_once(kafka):
        watch.fresh(0.0)
    return Shared(
        settings=settings,
        client=client,
        features=features,
        priors=priors,
        workers=Workers(),
        watch=watch,
        committer=Committer(kafka, client, watch, metrics),
        commands=CommandLog(client, kafka, watch),
        metrics=metrics,
        alertmanager=Alertmanager(settings, metrics),
    )


def _stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def request_stop(number: int, _: object) -> None:
        stop.set()
        faulthandler.dump_traceback_later(_EXIT_WITHIN, exit=True, file=2)
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait for the handover

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    return stop
