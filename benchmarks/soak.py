"""Long trials of the daemon against Apache Kafka: python -m benchmarks.soak [SCENARIO]...

After each disturbance, what a read_committed consumer sees is compared with the output of a
daemon that reads the same topic undisturbed. The exit code is 1 if a trial fails.
"""

import collections
import itertools
import random
import signal
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import click

from benchmarks import soak_memory
from tests.support import workload
from tests.support.broker import Cluster
from tests.support.daemon import Daemon, eventually
from tests.support.kafka import Broker, unique

KILLS, PARTITIONS = 50, 4
PLANTED = ("refit", "events", "offset", "parts", "head")
SETTINGS = workload.SETTINGS | {
    "daemon.checkpoint_interval": "2s",
    "daemon.checkpoint_max_interval": "2s",
}


def kills(client):
    """kill -9: at random, in an incident, in a refit, and after each step of a commit."""
    chance, moments = random.Random(0), collections.Counter()
    settings = SETTINGS | {"kafka.client": client, "kafka.instance_id": "only"}
    with Cluster() as cluster:
        broker = Broker(cluster.address)
        topic = broker.topic(2)
        with workload.Feed(broker.address, topic, 2, rate=100):
            for turn in range(KILLS):
                planted = PLANTED[turn // 4 % len(PLANTED)]
                kind = ("at random", "in an incident", "at random", planted)[turn % 4]
                faults = {"kill": kind} if kind in PLANTED else None
                with Daemon(
                    broker.address, topic, settings=settings, faults=faults, forked=True
                ) as daemon:
                    if faults:
                        assert daemon.wait() == -signal.SIGKILL
                    elif kind == "in an incident":
                        daemon.wait_for_log("incident opened")
                    else:
                        time.sleep(chance.uniform(0, 4))
                last = {e["incident"]: e["type"] for e in broker.read_json(daemon.alerts_topic)}
                moments["with an incident open"] += any(t != "resolved" for t in last.values())
                moments["in a refit"] += kind == "refit"
                moments["inside a transaction"] += kind in PLANTED[1:]
        with Daemon(broker.address, topic, settings=settings) as daemon:
            passed, result = compare(broker, daemon)
    detail = ", ".join(f"{count} {moment}" for moment, count in moments.items())
    return passed, f"{KILLS} kills ({detail}): {result}"


def scaling(client):
    """From one replica to three and back, three times."""
    with under_load(client, replicas=1) as trial:
        for _ in range(3):
            others = [trial.start(), trial.start()]
            for other in others:
                other.wait_for_log("incident")
            assert [other.stop() for other in others] == [0, 0]
    return trial.outcome


def freeze(client):
    """Each replica in turn is stopped with SIGSTOP until the other has taken over all."""
    with under_load(client) as trial:
        for frozen, other in itertools.permutations(trial.replicas):
            eventually(lambda: all(one.status()["partitions"] for one in trial.replicas))
            frozen.freeze()
            eventually(lambda one=other: len(one.status()["partitions"]) == PARTITIONS)
            time.sleep(5)
            frozen.thaw()
            frozen.wait_for_log("partitions lost")
    return trial.outcome


def restart(client):
    """The only broker is restarted; then it is killed, and stays away past the session timeout."""
    with under_load(client) as trial:
        trial.cluster.restart()
        time.sleep(15)
        trial.cluster.kill()
        time.sleep(25)
        trial.cluster.start()
    return trial.outcome


def broker_loss(client):
    """Of three brokers, one is restarted, one is killed and comes back, and one stays dead."""
    with under_load(client, nodes=3) as trial:
        for node, end in enumerate((trial.cluster.stop, trial.cluster.kill)):
            end(node)
            time.sleep(15)
            trial.cluster.start(node)
            time.sleep(15)
        trial.cluster.kill(2)
    return trial.outcome


@contextmanager
def under_load(client, nodes=1, replicas=2):
    """Replicas that must outlive the block, on a topic being fed. It sets `outcome` at the end."""
    settings = SETTINGS | {"kafka.client": client, "kafka.session_timeout": "20s"}
    with Cluster(nodes) as cluster, ExitStack() as stack:
        broker = Broker(cluster.address)
        topic = broker.topic(PARTITIONS)

        def start():
            daemon = Daemon(broker.address, topic, settings=settings, forked=True)
            return stack.enter_context(daemon)

        lasting = [start() for _ in range(replicas)]
        trial = SimpleNamespace(cluster=cluster, replicas=lasting, start=start)
        with workload.Feed(broker.address, topic, PARTITIONS, rate=50):
            lasting[0].wait_for_log("incident opened")
            yield trial
            time.sleep(20)
        passed, result = compare(broker, lasting[0])
        ended = sum(replica.process.poll() is not None for replica in lasting)
        trial.outcome = passed and not ended, result + f"; {ended} replicas ended" * bool(ended)


def compare(broker, daemon):
    broker.wait_until_consumed(daemon.group, daemon.topic, timeout=300)
    options = {"group": unique(), "settings": workload.SETTINGS, "forked": True}
    with Daemon(broker.address, daemon.topic, **options) as calm:
        broker.wait_until_consumed(calm.group, calm.topic, timeout=300)
    seen, expected = workload.published(broker, daemon), workload.published(broker, calm)
    events, letters = (sum(map(len, kind.values())) for kind in seen)
    same = bool(events) and seen == expected
    verdict = "the same as" if same else "NOT those of"
    return same, f"{events:,} events and {letters:,} dead letters, {verdict} an undisturbed run"


SCENARIOS = {
    "kills": kills,
    "scaling": scaling,
    "freeze": freeze,
    "restart": restart,
    "broker-loss": broker_loss,
    "records": soak_memory.records,
    "keys": soak_memory.keys,
}
CLIENTS = ("kafka-python", "confluent")


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--client", "clients", multiple=True, type=click.Choice(CLIENTS), default=CLIENTS)
def main(scenarios, clients):
    print("| scenario | client | passed | result |\n| --- | --- | --- | --- |", flush=True)
    failed = False
    for name in scenarios or SCENARIOS:
        for client in clients:
            passed, result = SCENARIOS[name](client)
            print(f"| {name} | {client} | {'yes' if passed else 'NO'} | {result} |", flush=True)
            failed |= not passed
    sys.exit(failed)


if __name__ == "__main__":
    main()
