"""What the daemon is measured against. Each prints the messages and CPU seconds that it took.

    python peers.py NAME BROKERS TOPIC COUNT KEYS

With KEYS above 0, the messages are those of the live fleet, and each key has trees of its own.

This file imports nothing from the project, since Quix Streams needs an environment of its own.
The pipelines get every favour: no scaler, no transactions, no stored state, no start-up time.
All have the daemon's setting of the garbage collector.
"""

import gc
import json
import pickle
import random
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


def bare_python(brokers, topic, count, _):
    consumer, seen = python_consumer(brokers, topic), 0
    start = start_clock()
    while seen < count:
        for messages in consumer.poll(1000).values():
            seen += len([message.value for message in messages])
    return seen, time.process_time() - start


def bare_confluent(brokers, topic, count, _):
    from confluent_kafka import Consumer

    options = {"bootstrap.servers": brokers, "group.id": GROUP, "auto.offset.reset": "earliest"}
    consumer, seen = Consumer(options | {"fetch.queue.backoff.ms": 10}), 0
    consumer.subscribe([topic])
    start = start_clock()
    while seen < count:
        seen += len([message.value() for message in consumer.consume(10_000, 0.1)])
    return seen, time.process_time() - start


def half_space_trees(keys):
    """A function that scores a record and then learns it. A fleet's trees are already warm."""
    from river.anomaly import HalfSpaceTrees

    only, models = HalfSpaceTrees(seed=0), {}
    if keys:
        for _ in range(only.window_size):
            only.learn_one({f"f{number}": random.gauss(0.5, 0.06) for number in range(8)})
        warm = pickle.dumps(only)
        gc.disable()  # It would walk the trees' millions of nodes again and again.
        models = {f"unit-{number}": pickle.loads(warm) for number in range(keys)}
        gc.freeze()
        gc.enable()

    def score(record):
        model = only
        if keys:
            model = models[record.pop("unit")]
            del record["time"]
        result = model.score_one(record)
        model.learn_one(record)
        return result

    return score


def river(brokers, topic, count, keys):
    from kafka import KafkaProducer

    score, consumer = half_space_trees(keys), python_consumer(brokers, topic)
    producer = KafkaProducer(bootstrap_servers=brokers)
    print("warm", flush=True)
    start = None
    for seen, message in enumerate(consumer, 1):
        start = start or start_clock()
        if (result := score(json.loads(message.value))) > ALERT_SCORE:
            producer.send(f"{topic}.peers", json.dumps({"score": result}).encode())
        if seen == count:
            break
    producer.flush()
    return seen, time.process_time() - start


def quix(brokers, topic, count, keys):
    from quixstreams import Application

    score, seen, start = half_space_trees(keys), 0, None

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
        print("warm", flush=True)
        app.run()
    return seen, time.process_time() - start


if __name__ == "__main__":
    name, brokers, topic, count, keys = sys.argv[1:]
    peers = {peer.__name__: peer for peer in (bare_python, bare_confluent, river, quix)}
    print(*peers[name](brokers, topic, int(count), int(keys)))
