"""The demo from start to end."""

import signal
import time
from itertools import islice

import msgspec

from streamer import logs
from streamer.errors import StreamerError
from streamer.kafka import admin, plain, topics
from streamer.kafka.client import Place
from streamer.kafka.python_client import Reader
from streamer.settings.kafka import KafkaSettings, SecuritySettings
from streamer.tools.demo import brokers, pumps
from streamer.tools.demo.daemon import Daemon, running
from streamer.tools.demo.view import Screen, ShownEvent
from streamer.tools.pace import paced

_REFRESH_SECONDS = 0.2
_PAUSE_SECONDS = 0.02
"""Keeps the loop from spinning once all records have been sent."""
_BACKLOG_SECONDS = 90
_INPUT = {"STREAMER_INPUT__KEY": "pump", "STREAMER_INPUT__TIME": "time"}


def demo(address: str | None, security: SecuritySettings, rate: float) -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    logs.configure("warning", "text")
    feed = list(map(msgspec.json.encode, pumps.records()))
    view = Screen(len(feed))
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
    feed: list[bytes], rate: float, settings: KafkaSettings, daemon: Daemon, view: Screen
) -> None:
    name = settings.alerts_topic
    partitions = admin.ask(settings, lambda client: topics.existing(client, settings, name, "Read"))
    places = [Place(name, number) for number in range(partitions)]
    messages = paced(feed, rate)
    deadline = time.monotonic() + len(feed) / rate + _BACKLOG_SECONDS
    with (
        plain.sending(settings, settings.topic) as sender,
        plain.reading(settings, group_id=None) as alerts,
        view.progress,
    ):
        alerts.follow(dict.fromkeys(places, 0))
        scored = 0
        while scored < len(feed) or daemon.finished() < len(feed):
            if time.monotonic() > deadline:
                raise StreamerError(f"the daemon has stalled after {scored:,} records")
            for message in islice(messages, int(rate * _REFRESH_SECONDS) + 1):
                sender.send(None, message)
            sender.flush()
            time.sleep(_PAUSE_SECONDS)
            _show_alerts(alerts, places, view)
            streams = [one for one in daemon.status()["streams"] if one["key"] in pumps.PUMPS]
            view.streams(streams)
            scored = sum(stream["records"] for stream in streams)
        daemon.stop()
        _show_alerts(alerts, places, view)


def _show_alerts(alerts: Reader, places: list[Place], view: Screen) -> None:
    """All that have been published so far, in order of time whatever their partitions."""
    ends, events = {place: alerts.bounds(place)[1] for place in places}, []
    while any(alerts.position(place) < end for place, end in ends.items()):
        for messages in alerts.fetch(0.02).values():
            events += [msgspec.json.decode(one or b"", type=ShownEvent) for one in messages.values]
    for event in sorted(events, key=lambda event: event.time):
        view.event(event)
