"""The demo from start to end."""

import signal
import time
from itertools import islice

import msgspec
from kafka import KafkaConsumer

from streamer import logs
from streamer.errors import StreamerError
from streamer.kafka import admin, plain, topics
from streamer.settings.kafka import KafkaSettings, SecuritySettings
from streamer.tools.demo import brokers, pumps
from streamer.tools.demo.daemon import Daemon, running
from streamer.tools.demo.view import Alert, View
from streamer.tools.pace import paced

_REFRESH_SECONDS = 0.2
_BACKLOG_SECONDS = 90
_INPUT = {"STREAMER_INPUT__KEY": "pump", "STREAMER_INPUT__TIME": "time"}


def demo(address: str | None, security: SecuritySettings, rate: float) -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    logs.configure("warning", "text")
    feed = list(map(msgspec.json.encode, pumps.records()))
    view = View(len(feed))
    with brokers.real(address, security) if address else brokers.embedded() as environment:
        settings = brokers.kafka_settings(environment)
        view.introduce()
        view.fact(
            "Kafka",
            f"{settings.brokers}, in temporary topics named {settings.group}.*"
            if address
            else f"librdkafka's embedded test broker on {settings.brokers}, not Apache Kafka. "
            "Give --brokers to use a real one.",
        )
        with running(environment | _INPUT) as daemon:
            daemon.wait_until_consuming()
            view.begin(daemon.url)
            _play(feed, rate, settings, daemon, view)
    view.conclude()


def _play(
    feed: list[bytes], rate: float, settings: KafkaSettings, daemon: Daemon, view: View
) -> None:
    name = settings.alerts_topic
    partitions = admin.ask(settings, lambda client: topics.existing(client, settings, name, "Read"))
    messages = paced(feed, rate)
    deadline = time.monotonic() + len(feed) / rate + _BACKLOG_SECONDS
    with (
        plain.sending(settings, settings.topic) as sender,
        plain.reading(settings, name, partitions) as alerts,
        view.progress,
    ):
        scored = 0
        while scored < len(feed):
            if time.monotonic() > deadline:
                raise StreamerError(f"the daemon has stalled after {scored:,} records")
            for message in islice(messages, int(rate * _REFRESH_SECONDS) + 1):
                sender.send(None, message)
            sender.flush()
            _show_alerts(alerts, view)
            streams = [stream for stream in daemon.status()["streams"] if not stream["shared"]]
            view.streams(streams)
            scored = sum(stream["records"] for stream in streams)
        daemon.stop()
        for partition, end in alerts.end_offsets(list(alerts.assignment())).items():
            while alerts.position(partition) < end:
                _show_alerts(alerts, view)


def _show_alerts(alerts: KafkaConsumer, view: View) -> None:
    for messages in alerts.poll(timeout_ms=20).values():
        for message in messages:
            view.event(msgspec.json.decode(message.value, type=Alert))
