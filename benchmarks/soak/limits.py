"""The soak's trials of many partitions, and of input that expands a thousandfold."""

import itertools
import resource
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.throughput.load import Load, new_producer
from benchmarks.throughput.process import Measured
from tests.support import workload
from tests.support.broker import Cluster
from tests.support.daemon import Daemon, eventually
from tests.support.kafka import Broker

DESCRIPTORS, MOST_THREADS, SCORING_WITHIN = 1024, 64, 30
MOST_COST_RATIO = 1.5
MOST_MEGABYTES = 400


def partitions(client):
    """One replica on 256 partitions, with 1,024 descriptors: from nothing, and after kill -9."""
    count, rows = 256, 200
    settings = workload.SETTINGS | {"kafka.client": client, "kafka.instance_id": "only"}
    seconds, threads, descriptors = [], 0, 0
    with Cluster() as cluster:
        broker = Broker(cluster.address)
        topic, producer = broker.topic(count), new_producer(broker.address)
        sources = [workload.messages(partition, pumps=1) for partition in range(count)]
        for _ in range(2):
            for partition, source in enumerate(sources):
                for key, value in itertools.islice(source, rows):
                    producer.produce(topic, value, key, partition)
            producer.flush()
            began, daemon = time.monotonic(), Daemon(broker.address, topic, settings=settings)
            process = psutil.Process(daemon.process.pid)
            process.rlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
            with daemon:
                while daemon.metric("streamer_records_total") < count * rows:
                    assert time.monotonic() - began < 300
                    for _ in range(10):
                        threads = max(threads, process.num_threads())
                        descriptors = max(descriptors, process.num_fds())
                        time.sleep(0.05)
                seconds.append(time.monotonic() - began)
                broker.wait_until_consumed(daemon.group, topic)
    return threads <= MOST_THREADS and max(seconds) < SCORING_WITHIN, (
        f"all {count} scored {seconds[0]:.0f} s after the first start, and {seconds[1]:.0f} s "
        f"after one that follows kill -9; at most {threads} threads and {descriptors} descriptors"
    )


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
    """40,000 repetitive messages of 20 kB, compressed as far as a producer will."""
    count = 40_000
    value = b'{"flow": 1.5, "heat": 2.5, "note": "%s"}' % (b"x" * 20_000)
    options = {"compression.type": "zstd", "linger.ms": 1000, "batch.size": 16 << 20}
    with Cluster() as cluster:
        broker = Broker(cluster.address)
        topic = broker.topic()
        producer = new_producer(broker.address, options | {"message.max.bytes": 16 << 20})
        for number in range(count):
            producer.produce(topic, value)
            if number % 2000 == 0:
                producer.flush()
        producer.flush()
        stored = sum(file.stat().st_size for file in cluster.folder.glob(f"*/{topic}-0/*.log"))
        with Daemon(broker.address, topic, settings={"kafka.client": client}) as daemon:
            eventually(
                lambda: time.sleep(1) or daemon.metric("streamer_records_total") == count, 300
            )
            status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return peak < MOST_MEGABYTES, (
        f"{count * len(value) / 1e6:.0f} MB of messages in {stored / 1e6:.1f} MB: "
        f"at most {peak:.0f} MB resident"
    )
