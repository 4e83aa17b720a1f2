"""What the daemon is measured against. Each prints the CPU seconds it took for COUNT messages.

    python peers.py NAME BROKERS TOPIC COUNT

This file imports nothing from the project, since Quix Streams needs an environment of its own.
The pipelines get every favour: no scaler, no transactions, no stored state, no start-up time.
All have the daemon's setting of the garbage collector.
"""

import gc
import json
import sys
import tempfile
import time
import uuid

GROUP = f"bench-{uuid.uuid4().hex[:8]}"
ALERT_SCORE = 0.95


def start_clock():
    gc.freeze()
    gc.set_threshold(50_000)
    return time.process_time()


def python_consumer(brokers, topic):
    from kafka import KafkaConsumer

    return KafkaConsumer(
        topic,
        bootstrap_servers=brokers,
        group_id=GROUP,
        auto_offset_reset="earliest",
        max_poll_records=1_000_000,
        metrics_enabled=False,
    )


def bare_python(brokers, topic, count):
    consumer, seen = python_consumer(brokers, topic), 0
    start = start_clock()
    while seen < count:
        for messages in consumer.poll(1000).values():
            seen += len([message.value for message in messages])
    return seen, time.process_time() - start


def bare_confluent(brokers, topic, count):
    from confluent_kafka import Consumer

    options = {"bootstrap.servers": brokers, "group.id": GROUP, "auto.offset.reset": "earliest"}
    consumer, seen = Consumer(options | {"fetch.queue.backoff.ms": 10}), 0
    consumer.subscribe([topic])
    start = start_clock()
    while seen < count:
        seen += len([message.value() for message in consumer.consume(10_000, 0.1)])
    return seen, time.process_time() - start


def half_space_trees():
    from river.anomaly import HalfSpaceTrees

    model = HalfSpaceTrees(seed=0)

    def score(record):
        result = model.score_one(record)
        model.learn_one(record)
        return result

    return score


def river(brokers, topic, count):
    from kafka import KafkaProducer

    score, consumer = half_space_trees(), python_consumer(brokers, topic)
    producer = KafkaProducer(bootstrap_servers=brokers)
    start = start_clock()
    for seen, message in enumerate(consumer, 1):
        if (result := score(json.loads(message.value))) > ALERT_SCORE:
            producer.send(f"{topic}.peers", json.dumps({"score": result}).encode())
        if seen == count:
            break
    producer.flush()
    return seen, time.process_time() - start


def quix(brokers, topic, count):
    from quixstreams import Application

    score, seen, start = half_space_trees(), 0, None

    def scored(record):
        nonlocal seen, start
        start, seen = start or start_clock(), seen + 1
        if seen == count:
            app.stop()
        return {"score": score(record)}

    with tempfile.TemporaryDirectory() as state:
        app = Application(
            brokers,
            consumer_group=GROUP,
            auto_offset_reset="earliest",
            state_dir=state,
            loglevel=None,
        )
        scores = app.dataframe(app.topic(topic)).apply(scored)
        scores.filter(lambda row: row["score"] > ALERT_SCORE).to_topic(app.topic(f"{topic}.peers"))
        app.run()
    return seen, time.process_time() - start


if __name__ == "__main__":
    name, brokers, topic, count = sys.argv[1:]
    peers = {peer.__name__: peer for peer in (bare_python, bare_confluent, river, quix)}
    print(json.dumps(peers[name](brokers, topic, int(count))))
