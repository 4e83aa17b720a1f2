"""What one daemon does with its input, its feedback and its signals."""

import io
import itertools
import json

import fastavro
import msgspec
from kafka import KafkaConsumer, KafkaProducer
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from tests.support.daemon import eventually
from tests.support.registry import Registry
from tests.support.workload import published, readings, send, undisturbed


def stream(daemon):
    return eventually(lambda: daemon.status()["streams"])[0]


def test_a_stop_in_an_incident_hands_over_all_and_feedback_waits(broker, start, client):
    topic = broker.topic()
    send(broker, topic, 0, 630)
    first = start(topic, client, forked=False)  # a forked one skips the interpreter's shutdown
    broker.wait_until_consumed(first.group, topic)
    assert first.stop() == 0
    assert [line for line in first.logs() if line["level"] == "error"] == []
    events = broker.read_json(first.alerts_topic)
    assert events[-1]["type"] != "resolved"

    verdict = {"incident": events[0]["incident"], "verdict": "real"}
    unknown = {"incident": "unknown", "verdict": "normal"}
    broker.send(first.feedback_topic, [b"\xff", unknown, verdict])
    second = start(topic, client, {"kafka.instance_id": "same"})
    assert second.wait_for_log("partition restored")["offset"] == 630
    eventually(lambda: stream(second)["feedback"]["real"])
    assert stream(second)["incident"]["incident"] == events[-1]["incident"]
    eventually(lambda: second.metric("streamer_state_written_bytes_total"))
    send(broker, topic, 630, 800)
    broker.wait_until_consumed(first.group, topic)
    second.kill()

    third = start(topic, client, {"kafka.instance_id": "same"})
    assert third.wait_for_log("partition restored")["rereads"] == 170
    eventually(lambda: stream(third)["records"] > 780)
    assert stream(third)["feedback"] == {"real": 1, "normal": 0}
    assert not third.logs("feedback applied")
    assert third.metric("streamer_records_total") == 0
    later = broker.read_json(first.alerts_topic)[len(events) :]
    assert [e["incident"] for e in later if e["type"] == "resolved"] == [events[-1]["incident"]]


def test_unusable_messages_keep_their_bytes_and_anomalies_get_a_topic(broker, start, client):
    topic = broker.topic(configs={"max.message.bytes": "5000000"})
    huge = b"x" * 3_000_000
    broker.send(topic, [b"\xff\x00", None, huge], keys=[b"a", b"b", b"c"], max_request_size=1 << 23)
    send(broker, topic, 0, 400)
    daemon = start(topic, client, {"kafka.anomalies_topic": f"{topic}.anomalies"})
    broker.wait_until_consumed(daemon.group, topic)

    binary, null, cut = broker.read(daemon.dead_letter_topic)[:3]
    assert (binary.key, binary.value, null.key, null.value) == (b"a", b"\xff\x00", b"b", None)
    headers = dict(binary.headers)
    assert (headers["streamer.topic"], headers["streamer.offset"]) == (topic.encode(), b"0")
    assert headers["streamer.reason"]
    assert huge.startswith(cut.value)
    assert dict(cut.headers)["streamer.original_bytes"] == b"3000001"
    assert published(broker, daemon)[0] == undisturbed(broker, topic)[0]
    anomalies = broker.read_json(f"{topic}.anomalies")
    assert 60 <= len(anomalies) < 120
    assert all(anomaly["score"] > 1 for anomaly in anomalies)


def test_aborted_input_is_not_scored_and_markers_leave_no_lag(broker, start, client):
    topic = broker.topic()
    producer = KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic)
    producer.init_transactions()
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        for reading in itertools.islice(readings("pump", 0), 200):
            producer.send(topic, msgspec.json.encode(reading))
        producer.flush()
        end()
    producer.close()
    daemon = start(topic, client)
    broker.wait_until_consumed(daemon.group, topic)  # the offset passes the last marker
    assert daemon.metric("streamer_records_total") == 200
    assert daemon.metric("streamer_lag_messages") == 0


def test_silence_resolves_an_incident_and_a_failed_refit_keeps_the_model(broker, start):
    topic = broker.topic()
    rows = itertools.islice(readings("pump", 0), 630)
    broker.send(topic, [row | {"time": 1_700_000_000} for row in rows])
    daemon = start(topic, settings={"keys.idle_after": "2s"}, faults={"failed_refits": 2})
    daemon.wait_until_ready()
    events = broker.read_json(daemon.alerts_topic, until=lambda seen: "idle" in json.dumps(seen))
    assert (events[-1]["type"], events[-1]["reason"]) == ("resolved", "idle")
    assert {event["model"] for event in events} == {1}
    assert daemon.metric("streamer_refits_total", outcome="failed") >= 1


def test_a_registry_outage_delays_records_and_rejects_none(broker, start):
    types = {"pump": "string", "time": "long", "flow": "double", "heat": "double"}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema, values = {"type": "record", "name": "Reading", "fields": fields}, []
    for reading in itertools.islice(readings("pump", 0), 200):
        fastavro.schemaless_writer(datum := io.BytesIO(), schema, reading)
        values.append(b"\0\0\0\0\7" + datum.getvalue())
    topic = broker.topic()
    broker.send(topic, values)
    with Registry() as registry:
        registry.add(7, schema)
        registry.failure = 503
        daemon = start(topic, settings={"input.format": "avro", "input.registry.url": registry.url})
        daemon.wait_for_log("the schema registry is unavailable")
        assert daemon.metric("streamer_records_total") == 0
        registry.failure = None
        broker.wait_until_consumed(daemon.group, topic)
    assert daemon.metric("streamer_records_total", outcome="scored") == 200 - 128
    assert not broker.read(daemon.dead_letter_topic)


def test_many_sparse_keys_spread_over_partitions_draw_both_warnings(broker, start):
    topic = broker.topic(2)
    rows = itertools.islice(readings("", 0), 700)
    rows = [row | {"pump": f"pump-{n % 100}"} for n, row in enumerate(rows)]
    for partition in (0, 1):
        broker.send(topic, rows, partition=partition)
    daemon = start(topic)
    assert "detector.warmup" in daemon.wait_for_log("most records are not scored")["event"]
    daemon.wait_for_log("the input is not partitioned by --key")
    assert daemon.metric("streamer_split_keys") > 0


def test_keys_past_the_limit_share_a_model_and_it_is_said(broker, start):
    topic = broker.topic()
    rows = itertools.islice(readings("", 0), 300)
    broker.send(topic, [row | {"pump": f"pump-{n}"} for n, row in enumerate(rows)])
    daemon = start(topic, settings={"keys.limit": 10, "keys.idle_after": "1d"})
    assert daemon.wait_for_log("more keys than keys.limit")["limit"] == 10
    broker.wait_until_consumed(daemon.group, topic)
    assert daemon.metric("streamer_records_total", outcome="scored") == 300 - 10 - 128
    eventually(lambda: len(daemon.status()["streams"]) == 11)


def test_muted_records_are_not_taken_for_a_warm_up_that_is_too_long(broker, start):
    topic = broker.topic()
    broker.send(topic, list(itertools.islice(readings("pump", 0), 700)))
    mute = {"mutes.work.keys": "*", "mutes.work.start": "22:00", "mutes.work.duration": "20h"}
    daemon = start(topic, settings=mute)
    broker.wait_until_consumed(daemon.group, topic)
    assert daemon.metric("streamer_records_total", outcome="muted") == 700
    assert not daemon.logs("most records are not scored")


def test_a_second_replica_with_the_same_instance_id_stops_the_first(broker, start, client):
    topic = broker.topic()
    first = start(topic, client, {"kafka.instance_id": "twin"})
    first.wait_for_log("partition restored")
    second = start(topic, client, {"kafka.instance_id": "twin"})
    assert first.wait() == 1
    assert "kafka.instance_id 'twin'" in first.output.splitlines()[-1]
    send(broker, topic, 0, 450)
    broker.wait_until_consumed(second.group, topic)
    assert published(broker, second) == undisturbed(broker, topic)


def test_a_stray_join_with_its_instance_id_does_not_stop_a_replica(broker, start, client):
    """As when a network cut is mended, and a request on an abandoned connection gets through."""
    topic = broker.topic()
    send(broker, topic, 0, 320)
    daemon = start(topic, client, {"kafka.instance_id": "only"})
    daemon.wait_for_log("incident opened")

    options = {"group_id": daemon.group, "group_instance_id": "only", "enable_auto_commit": False}
    options["partition_assignment_strategy"] = [CooperativeStickyAssignor()]
    daemon.freeze()
    with KafkaConsumer(topic, bootstrap_servers=broker.address, **options) as stray:
        eventually(lambda: stray.poll(1000) or stray.assignment())
    send(broker, topic, 320, 700)
    daemon.thaw()

    daemon.wait_for_log("another join has claimed")
    broker.wait_until_consumed(daemon.group, topic)
    assert published(broker, daemon) == undisturbed(broker, topic)
    assert daemon.stop() == 0
