"""Four simulated pumps, ten readings a second each. Every two minutes one fails for 20 seconds.

Usage: python feed.py BROKERS TOPIC
"""

import itertools
import json
import random
import sys
import time

from kafka import KafkaProducer

PUMPS = 4
RATE = 10
HISTORY = 1000  # readings sent at once, so that the warm-up is over at the start
PERIOD, FAULT_LENGTH = 120 * RATE, 20 * RATE
FAULTS = [("flow", -12.0), ("vibration", 0.5), ("temperature", 9.0)]


def reading(pump, noise):
    load = noise.gauss(0, 1)
    return {
        "pump": f"pump-{pump + 1}",
        "flow": 32 + 1.5 * load + noise.gauss(0, 0.4),
        "pressure": 4 + 0.2 * load + noise.gauss(0, 0.05),
        "current": 11 + 0.6 * load + noise.gauss(0, 0.2),
        "temperature": 60 + noise.gauss(0, 0.8),
        "vibration": 0.3 + noise.gauss(0, 0.03),
    }


def readings():
    """For each tick, a reading of every pump."""
    noise = random.Random(0)
    for tick in itertools.count():
        records = [reading(pump, noise) for pump in range(PUMPS)]
        fault, phase = divmod(tick, PERIOD)
        if fault and phase < FAULT_LENGTH:
            feature, shift = FAULTS[fault % len(FAULTS)]
            records[fault % PUMPS][feature] += shift
        yield records


def main(brokers, topic):
    producer = KafkaProducer(bootstrap_servers=brokers)
    for tick, records in enumerate(readings()):
        for record in records:
            producer.send(topic, json.dumps(record).encode(), key=record["pump"].encode())
        if tick >= HISTORY:
            producer.flush()
            time.sleep(1 / RATE)


if __name__ == "__main__":
    main(*sys.argv[1:])
