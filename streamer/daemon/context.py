"""What all partitions of a daemon share."""

from dataclasses import dataclass

from streamer.daemon.feedback import FeedbackLog
from streamer.daemon.workers import Workers
from streamer.export import Alertmanager, Metrics
from streamer.kafka.client import Client
from streamer.records import Feature, Priors
from streamer.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    client: Client
    partitions: int
    """Of the input topic, when the daemon started."""
    features: tuple[Feature, ...] | None
    """Those of the files behind `priors`, if there are any."""
    priors: Priors
    workers: Workers
    feedback: FeedbackLog
    metrics: Metrics
    alertmanager: Alertmanager
