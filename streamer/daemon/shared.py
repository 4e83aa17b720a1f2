"""What all partitions of a daemon share."""

from streamer.daemon.advice import Advice
from streamer.daemon.commands import CommandLog
from streamer.daemon.commit import Committer
from streamer.daemon.refits import RefitWorker
from streamer.daemon.watch import TopicWatch
from streamer.decode import load_priors
from streamer.export import Alertmanager, Inspections, Label, Metrics, Statuses
from streamer.kafka import clients, topics
from streamer.kafka.client import Place
from streamer.kafka.errors import without_retries
from streamer.settings import Settings
from streamer.stages import all_vectors
from streamer.state.saved import SavedModels


class Shared:
    def __init__(self, settings: Settings, models: SavedModels | None) -> None:
        """Reads the history files, and creates the topics that are missing."""
        self.settings, self.models, kafka = settings, models, settings.kafka
        self.client = clients.choose(kafka)
        self.features, self.priors = load_priors(settings, vectors=all_vectors)
        topics.prepare(kafka)
        self.watch, self.metrics = TopicWatch(kafka), Metrics(settings)
        with without_retries(kafka):
            self.watch.fresh(0.0)
        self.refits = RefitWorker()
        self.committer = Committer(kafka, self.client, self.watch, self.metrics)
        self.commands = CommandLog(kafka, self.watch)
        self.alertmanager = Alertmanager(settings, self.metrics)
        self.advice = Advice(settings, self.watch, self.metrics)
        self.statuses: Statuses = {}
        self.inspections = Inspections()

    def label(self, place: Place) -> Label:
        kafka = self.settings.kafka
        several = kafka.several and not kafka.rekey
        return f"{place.topic}:{place.partition}" if several else place.partition
