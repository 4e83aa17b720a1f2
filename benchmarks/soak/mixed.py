"""The soak's trial of many faults at once, drawn from a seed. It needs root, for its test hosts."""

import collections
import random
import re
import signal
import sys
import time

import msgspec
from kafka import KafkaProducer, OffsetSpec, TopicPartition

from benchmarks.soak.failures import compare
from tests.support import workload
from tests.support.broker import Cluster, fetch
from tests.support.daemon import Daemon, eventually
from tests.support.hosts import HUB, Hosts
from tests.support.kafka import Broker

PARTITIONS, HOSTS = 16, 3
STAGES = {
    "none": {},
    "pivot": {"input.pivot.name": "sensor", "input.pivot.value": "value"},
    "gather": {
        "input.gather.span": "2m",
        "input.gather.wait": "15m",  # so that no span ends by the clock, which no run repeats
        "input.gather.features.flow.sum": "flow",
        "input.gather.features.heat.max": "heat",
    },
}
WEIGHTS = {
    "kill": 4,
    "kill_at_a_step": 4,
    "freeze": 4,
    "scale": 4,
    "cut": 4,
    "bad_messages": 3,
    "restart_broker": 1,
}
FAULTS_AT_ONCE = 8
"""After this many, all are mended, and every partition must make progress."""
STUCK_AFTER = 180
"""Seconds in which none of the partitions that are still awaited has committed anything."""
OFTEN = {
    "daemon.checkpoint_interval": "5s",
    "daemon.checkpoint_max_interval": "5s",
    # Then the state topic is compacted during the faults, and restores stay short.
    "kafka.state_topic_config.segment.ms": 60_000,
    "kafka.state_topic_config.delete.retention.ms": 60_000,
}
RATE = 10
"""Messages a second for each partition."""
BAD = [b"", None, b"\xff\x00", b"[" * 5000, b'{"pump": "p", "time": "soon"}', b" " * 20_000_000]


def trial(stage, client, seed, faults, siblings=False):
    """With a stage, the input is partitioned at random and re-keyed."""
    fetch()
    scoring = workload.SETTINGS | STAGES[stage]
    with Hosts(HOSTS) as hosts, Cluster(host=HUB) as cluster:
        broker, rekey = Broker(cluster.address), stage != "none"
        topic = broker.topic(PARTITIONS)
        scored = f"{topic}.rekeyed" if rekey else topic
        settings = OFTEN | scoring | {"kafka.client": client, "kafka.rekey": rekey}
        shape = {"scattered": rekey, "single": stage == "pivot", "siblings": siblings}
        rate = RATE * (workload.SIBLINGS // 2 if siblings else 1)
        # However few the faults, each pump gets through its first incident.
        a_row = workload.SIBLINGS if siblings else 6 if stage == "pivot" else 2
        shape["at_least"] = a_row * 3 * workload.FAULT_EVERY // 2
        with Site(hosts, cluster, topic, settings, random.Random(seed)) as site:
            with workload.Feed(broker.address, topic, PARTITIONS, rate, **shape):
                site.recover(scored)
                for count in range(1, faults + 1):
                    site.disturb()
                    if count % FAULTS_AT_ONCE == 0 or count == faults:
                        site.recover(scored)
                        print(f"{count} of {faults} faults", file=sys.stderr, flush=True)
            broker.wait_until_consumed(topic, topic, timeout=300)
            passed, result = compare(broker, site.replicas[0], scored, scoring)
            if rekey:
                once, copied = copied_once(broker, site.replicas[0], scored)
                passed, result = passed and once, f"{result}; {copied}"
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(site.counts.items()))
    return passed, (
        f"{faults} faults ({kinds}): {result}; every partition went on within "
        f"{site.slowest:.0f} s of the mending"
    )


def copied_once(broker, daemon, internal):
    """Whether each input message is in the internal topic once, or else was too large for it."""
    origins = [msgspec.json.decode(copy.key) for copy in broker.read(internal)]
    places = [(origin["partition"], origin["offset"]) for origin in origins]
    for letter in [dict(one.headers) for one in broker.read(daemon.dead_letter_topic)]:
        if letter["streamer.reason"] == b"too_large":
            places.append((int(letter["streamer.partition"]), int(letter["streamer.offset"])))
    ends = end_offsets(broker, daemon.topic)
    once = sorted(places) == [(p, offset) for p in range(PARTITIONS) for offset in range(ends[p])]
    return once, f"{len(places):,} messages copied {'once each' if once else 'NOT once each'}"


def end_offsets(broker, topic):
    wanted = {TopicPartition(topic, number): OffsetSpec.LATEST for number in range(PARTITIONS)}
    with broker.admin() as admin:
        return {p.partition: end.offset for p, end in admin.list_partition_offsets(wanted).items()}


class Site:
    """A broker, and one replica on each of some hosts. Host 0 is never scaled away."""

    def __init__(self, hosts, cluster, topic, settings, chance):
        self.replicas, self.counts, self.slowest = {}, collections.Counter(), 0.0
        self._hosts, self._cluster, self._broker = hosts, cluster, Broker(cluster.address)
        self._topic, self._settings, self._chance = topic, settings, chance
        self._frozen, self._cut_off = set(), set()
        self._started = []

    def __enter__(self):
        for host in (0, 1):
            self._start(host).wait_until_ready()
        return self

    def __exit__(self, failure, *_):
        for replica in self._started:
            replica.kill()
        for host, replica in self.replicas.items() if failure else ():
            lines = [line for line in replica.output.splitlines() if '"incident ' not in line]
            print(f"--- host {host}", *lines[-40:], sep="\n")

    def disturb(self):
        """Faults overlap: a frozen or cut host stays so until it is drawn again, or `recover`."""
        (fault,) = self._chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        host = self._chance.choice(sorted(self.replicas))
        self.counts[getattr(self, f"_{fault}")(host)] += 1
        time.sleep(self._chance.uniform(0, 4))

    def recover(self, scored):
        for host in list(self.replicas):
            self._mend(host)
        began, wanted = time.monotonic(), end_offsets(self._broker, scored)
        places = [TopicPartition(scored, number) for number in range(PARTITIONS)]

        def awaited():
            time.sleep(0.5)
            for replica in self._started:
                # Only one that starts while it cannot reach the broker may end by itself.
                if replica.process.poll() not in (None, 0, -signal.SIGKILL, -signal.SIGTERM):
                    unreachable = re.search("cannot (be )?reach", replica.output[-300:])
                    told = f"{replica.output[-5000:]}exit code {replica.process.poll()}"
                    assert unreachable and not replica.logs("started"), told
            for host, replica in list(self.replicas.items()):
                if replica.process.poll() is not None:
                    self._start(host)
            found = admin.list_group_offsets({self._topic: places})[self._topic]
            return {p: found[p].offset for p in places if found[p].offset <= wanted[p.partition]}

        with self._broker.admin() as admin:
            last, moved_at = None, began
            while offsets := awaited():
                if offsets != last:
                    last, moved_at = offsets, time.monotonic()
                assert time.monotonic() - moved_at < STUCK_AFTER, (
                    offsets,
                    admin.list_transactions(),
                )
        self.slowest = max(self.slowest, time.monotonic() - began)

    def _start(self, host, faults=None):
        """Hosts 0 and 2 are static members, which have their partitions back at once."""
        settings = self._settings | ({} if host % 2 else {"kafka.instance_id": f"host-{host}"})
        options = {"faults": faults, "forked": True, "namespace": self._hosts.namespace(host)}
        self.replicas[host] = Daemon(
            self._broker.address, self._topic, settings=settings, **options
        )
        self._started.append(self.replicas[host])
        return self.replicas[host]

    def _mend(self, host):
        if host in self._frozen:
            self._frozen.remove(host)
            self._signal(host, signal.SIGCONT)
        if host in self._cut_off:
            self._cut_off.remove(host)
            self._hosts.mend(host)

    def _signal(self, host, number):
        if self.replicas[host].process.poll() is None:
            self.replicas[host].process.send_signal(number)

    def _kill(self, host):
        self.replicas[host].kill()
        self._frozen.discard(host)
        self._start(host)
        return "kills"

    def _kill_at_a_step(self, host):
        """Of a commit. A replica that does not get there in time is killed where it is."""
        self._mend(host)
        self.replicas[host].kill()
        step = self._chance.choice(("events", "offset", "parts", "head", "rekeyed", "refit"))
        doomed, deadline = self._start(host, {"kill": step}), time.monotonic() + 10
        eventually(lambda: doomed.process.poll() is not None or time.monotonic() > deadline)
        self._kill(host)
        return "kills in a commit or refit" if doomed.logs("fault: kill") else "kills"

    def _freeze(self, host):
        seconds = self._chance.uniform(0, 8)
        self._signal(host, signal.SIGSTOP)
        self._frozen.add(host)
        time.sleep(seconds)
        return "freezes"

    def _scale(self, _):
        host = self._chance.randrange(1, HOSTS)
        if host in self.replicas:
            self._mend(host)
            self.replicas.pop(host).stop()
        else:
            self._start(host)
        return "scalings"

    def _cut(self, host):
        answers_only, seconds = self._chance.random() < 0.5, self._chance.uniform(0, 8)
        self._mend(host)
        self._hosts.cut(host, answers_only)
        self._cut_off.add(host)
        time.sleep(seconds)
        return "network cuts"

    def _restart_broker(self, _):
        self._chance.choice((self._cluster.stop, self._cluster.kill))()
        self._cluster.start()
        return "broker restarts"

    def _bad_messages(self, _):
        options = {"compression_type": "zstd", "max_request_size": 1 << 25}
        with (
            workload.odd_header_keys(),
            KafkaProducer(bootstrap_servers=self._broker.address) as plain,
        ):
            partition = self._chance.randrange(PARTITIONS)
            plain.send(self._topic, b"odd", None, [("??", b"")], partition).get(120)
        partition = self._chance.randrange(PARTITIONS)
        values = self._chance.sample(BAD, 2)
        self._broker.send(self._topic, values, keys=["a", "b"], partition=partition, **options)
        return "bad messages"
