"""The soak's trials of many partitions, and of input that expands a thousandfold."""

import itertools
import resource
import statistics
import time
from collections import Counter

import numpy as np
import psutil

from benchmarks.throughput.load import Load, new_producer
from benchmarks.throughput.process import Measured
from tests.support import workload
from tests.support.broker import Cluster
from tests.support.kafka import Broker

DESCRIPTORS, MOST_THREADS, SCORING_WITHIN = 1024, 64, 30
MOST_COST_RATIO = 1.5
MOST_MEGABYTES = 400


def partitions(client):
    """One replica on 256 partitions, with 1,024 descriptors: from nothing, and after kill -9.

    Each partition has a backlog that takes it through its warm-up, or on into an incident.
    """
    count, rows = 256, 200
    flags = [f"--set={name}={value}" for name, value in workload.SETTINGS.items()]
    flags += ["--client", client, "--set=kafka.instance_id=only"]
    starts, threads, descriptors = [], 0, 0
    with Cluster() as cluster:
        broker = Broker(cluster.address)
        topic, producer = broker.topic(count), new_producer(broker.address)
        sources = [workload.messages(partition, pumps=1) for partition in range(count)]
        for _ in range(2):
            for partition, source in enumerate(sources):
                for key, value in itertools.islice(source, rows):
                    producer.produce(topic, value, key, partition)
            producer.flush()
            began, daemon = time.monotonic(), Measured(broker.address, topic, flags)
            process, first = psutil.Process(daemon.process.pid), None
            process.rlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
            with daemon:
                while (read := _records(daemon)).total() < count * rows:
                    assert time.monotonic() - began < 300
                    if read["scored"] and first is None:
                        first = time.monotonic() - began
                    for _ in range(20):
                        threads = max(threads, process.num_threads())
                        descriptors = max(descriptors, process.num_fds())
                        time.sleep(0.1)
                last = time.monotonic() - began
                starts.append((first or last, last, daemon.cpu_seconds()))
                broker.wait_until_consumed(daemon.group, topic)
    told = [
        "scoring after {:.0f} s, and through all backlogs after {:.0f} s ({:.0f} s of CPU)".format(
            *start
        )
        for start in starts
    ]
    return threads <= MOST_THREADS and all(last < SCORING_WITHIN for _, last, _ in starts), (
        f"{told[0]}; after kill -9, {told[1]}; "
        f"at most {threads} threads and {descriptors} descriptors"
    )


def _records(daemon):
    """By outcome."""
    counts = Counter()
    for sample in daemon.samples():
        if sample.name == "streamer_records_total":
            counts[sample.labels["outcome"]] += sample.value
    return counts


def cost(client):
    """CPU a record past the warm-up, for the same 64 keys in one partition and in 64."""
    keys, warm, timed, rounds = 64, 128_000, 128_000, 3
    load = Load(warm + rounds * timed + 10_000, features=8, keys=keys)
    messages = (message for rows in Load(load.records, 8).rows() for message in load.as_json(rows))
    costs = {1: [], keys: []}
    flags = [*load.flags(), "--client", client]
    with Cluster() as cluster:
        broker, producer = Broker(cluster.address), new_producer(cluster.address)
        one, many = (Measured(broker.address, broker.topic(count), flags) for count in costs)
        with one, many:
            sent = 0
            for size in (warm, *[timed] * rounds):
                values, sent = list(itertools.islice(messages, size)), sent + size
                for count, daemon in zip(costs, (one, many), strict=True):
                    before = daemon.cpu_seconds()
                    daemon.freeze()  # so that both meet a backlog
                    for number, value in enumerate(values):
                        key = int(value[10 : value.index(b",") - 1])
                        producer.produce(daemon.topic, value, partition=key % count)
                        if number % 50_000 == 0:
                            producer.flush()
                    producer.flush()
                    daemon.thaw()
                    daemon.wait_for(sent)
                    costs[count].append((daemon.cpu_seconds() - before) / size * 1e6)
    few, lots = (statistics.median(one[1:]) for one in costs.values())
    return lots <= MOST_COST_RATIO * few, (
        f"{few:.0f} µs a record on one partition and {lots:.0f} on {keys}: {lots / few:.2f} times"
    )


def zstd(client):
    """40,000 repetitive messages of 20 kB. Their readings differ, or else all are the same.

    librdkafka decompresses a broker's whole answer, so the second is only reported for it.
    """
    readings = np.random.default_rng(0).normal(size=(40_000, 3)).tolist()
    with Cluster() as cluster:
        (peak, told), (worst, told_of_same) = (
            _expand(cluster, client, rows) for rows in (readings, readings[:1] * len(readings))
        )
    judged = peak if client == "confluent" else max(peak, worst)
    return judged < MOST_MEGABYTES, f"{told}; {told_of_same}"


def _expand(cluster, client, rows):
    """The daemon's peak in MB, and a line of results."""
    topic, size = Broker(cluster.address).topic(), 0
    options = {"compression.type": "zstd", "linger.ms": 1000, "batch.size": 16 << 20}
    producer = new_producer(cluster.address, options | {"message.max.bytes": 16 << 20})
    for number, row in enumerate(rows, 1):
        value = b'{"flow": %r, "heat": %r, "power": %r, "note": "%s"}' % (*row, b"x" * 20_000)
        producer.produce(topic, value)
        size += len(value)
        if number % 2000 == 0:
            producer.flush()
    stored = sum(file.stat().st_size for file in cluster.folder.glob(f"*/{topic}-0/*.log"))
    with Measured(cluster.address, topic, ["--client", client]) as daemon:
        daemon.wait_for(len(rows))
        peak = daemon.peak_bytes() / 1e6
    return peak, f"{size / 1e6:.0f} MB in {stored / 1e6:.1f} MB: {peak:.0f} MB resident"
