"""Starting and stopping the daemon."""

from concurrent import futures
from contextlib import ExitStack, closing

import structlog
from threadpoolctl import threadpool_limits

from streamer.daemon import saved
from streamer.daemon.assignment import HANDOVER_TIMEOUT, Assignment
from streamer.daemon.loop import loop
from streamer.daemon.monitor import Monitor
from streamer.daemon.rekey import Rekeyer
from streamer.daemon.shared import Shared
from streamer.export import routes
from streamer.kafka.errors import without_retries
from streamer.kafka.noise import limit_client_logs
from streamer.process.server import Server
from streamer.process.signals import stop_on_signals
from streamer.process.systemd import Notifier
from streamer.process.threads import in_thread
from streamer.settings import Settings
from streamer.state.saved import SavedModels

log = structlog.get_logger()

_EXIT_WITHIN = HANDOVER_TIMEOUT + 13
"""Seconds after a signal at which the process ends, wherever it is. Kubernetes allows 30."""


def run(settings: Settings, server: Server, shadow: str | None = None) -> None:
    """Run until SIGTERM or SIGINT, and then hand the partitions over."""
    limit_client_logs()
    models: SavedModels | None
    if shadow:
        settings, models = saved.shadow(settings, shadow)
        log.info("running as a shadow; it pages nobody", alerts_topic=settings.kafka.alerts_topic)
    else:
        models = SavedModels.open(settings.detector.models, settings.input.key)
    kafka, health, systemd = settings.kafka, server.health, Notifier()
    with ExitStack() as running:
        running.enter_context(threadpool_limits(1))
        shared = Shared(settings, models)
        running.enter_context(closing(shared.alertmanager))
        server.routes = routes(shared.metrics, lambda: shared.statuses, shared.inspections.get)
        followers = [in_thread(one.follow) for one in (shared.commands, shared.watch)]
        running.callback(futures.wait, followers, 2.0)
        running.enter_context(closing(shared.commands))
        running.enter_context(closing(shared.watch))
        rekeyer = running.enter_context(closing(Rekeyer(shared)))
        if kafka.rekey:
            followers.append(in_thread(rekeyer.follow))
        with without_retries(kafka):
            assignment = running.enter_context(Assignment(shared, rekeyer))
        monitor = Monitor(shared, assignment, health, systemd, followers)

        stop = stop_on_signals(_EXIT_WITHIN)  # The group is joined in the first poll.
        health.loop_turned()
        health.ready = True
        systemd.ready()
        log.info("started", **kafka.model_dump(include={"topic", "group", "client", "guarantee"}))
        loop(assignment, monitor, shared.refits.finished, stop)
        log.info("stopping")
        shared.commands.close()  # it winds down during the handover
        health.ready = False
        systemd.stopping()
    log.info("stopped")
