import logging

import pytest
from kafka import KafkaConsumer, errors
from kafka.net.transport import KafkaTCPTransport

from streamer.kafka.noise import RateLimit
from tests.support.daemon import eventually


def test_a_client_repeats_a_line_every_ten_seconds_and_the_daemon_at_will():
    repeats = RateLimit()

    def shown(name, lineno=1, args=()):
        line = {"name": name, "lineno": lineno, "args": args}
        records = (logging.makeLogRecord(line | {"created": second}) for second in range(25))
        return [record.created for record in records if repeats.filter(record)]

    assert shown("librdkafka", args=("FAIL", "consumer-1", "refused")) == [0, 10, 20]
    assert shown("librdkafka", args=("FAIL", "consumer-2", "refused")) == []
    assert shown("librdkafka", args=("SESSTMOUT", "consumer-1", "evicted")) == [0, 10, 20]
    assert shown("kafka.coordinator", lineno=7, args=("node-1",)) == [0, 10, 20]
    assert shown("kafka.coordinator", lineno=7, args=("node-2",)) == []
    assert shown("kafka.coordinator", lineno=8) == [0, 10, 20]
    assert shown("streamer") == list(range(25))


def test_a_client_s_traceback_becomes_the_end_of_its_line():
    error = OSError("100% closed")
    line = {"name": "kafka.net.transport", "msg": "%s: cannot send", "args": ("node-1",)}
    record = logging.makeLogRecord(line | {"exc_info": (OSError, error, None)})
    assert RateLimit().filter(record)
    assert logging.Formatter().format(record) == "node-1: cannot send: OSError('100% closed')"


@pytest.mark.parametrize("connected", [False, True])
def test_a_client_that_is_closed_while_it_asks_for_metadata_logs_nothing(
    broker, caplog, monkeypatch, connected
):
    consumer = KafkaConsumer(bootstrap_servers=broker.address, enable_auto_commit=False)
    if connected:
        consumer.topics()
    unsent = []  # as with a broker that is slow to answer
    monkeypatch.setattr(KafkaTCPTransport, "write", lambda _, data: unsent.append(data))
    consumer._cluster.request_update()
    eventually(lambda: unsent)
    consumer.close()

    assert "Metadata refresh: failed" in caplog.text
    assert not any(map(RateLimit().filter, caplog.records))


def test_a_connection_that_fails_is_logged():
    line = {"name": "kafka.cluster", "args": (errors.KafkaConnectionError("refused"),)}
    assert RateLimit().filter(logging.makeLogRecord(line))
