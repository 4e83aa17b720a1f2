"""Long trials of the daemon against Apache Kafka: python -m benchmarks.soak [SCENARIO]...

After each disturbance, what a read_committed consumer sees is compared with the output of a
daemon that reads the same topic undisturbed. The exit code is 1 if a trial fails.
"""

import collections
import random
import signal
import sys
import time
from contextlib import ExitStack, contextmanager

import click

from benchmarks import soak_memory
from tests.support import workload
from tests.support.broker import Cluster
from tests.support.daemon import Daemon
from tests.support.kafka import Broker, unique

KILLS = 50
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
                kind = ("at random", "in an incident", "at random", PLANTED[turn // 4 % 5])[
                    turn % 4
                ]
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
                moments["with an incident open"] += set(last.values()) > {"resolved"}
                moments["in a refit"] += kind == "refit"
                moments["inside a transaction"] += kind in PLANTED[1:]
        with Daemon(broker.address, topic, settings=settings) as daemon:
            passed, result = compare(broker, daemon)
    detail = ", ".join(f"{count} {moment}" for moment, count in moments.items())
    return passed, f"{KILLS} kills ({detail}): {result}"


def restart(client):
    """The only broker is shut down and started; then it is killed and stays away for a while."""
    with under_load(client, nodes=1) as (cluster, outcome):
        cluster.restart()
        time.sleep(20)
        cluster.kill()
        time.sleep(40)
        cluster.start()
    return outcome


def broker_loss(client):
    """Each of three brokers is killed in turn; the last one stays dead."""
    with under_load(client, nodes=3) as (cluster, outcome):
        for node in (0, 1):
            cluster.kill(node)
            time.sleep(25)
            cluster.start(node)
            time.sleep(20)
        cluster.kill(2)
    return outcome


@contextmanager
def under_load(client, nodes):
    """Two replicas on four partitions. The list that is yielded gets the outcome at the end."""
    settings = SETTINGS | {"kafka.client": client, "kafka.session_timeout": "20s"}
    with Cluster(nodes) as cluster, ExitStack() as stack:
        broker, outcome = Broker(cluster.address), []
        topic = broker.topic(4)
        replicas = [
            stack.enter_context(Daemon(broker.address, topic, settings=settings)) for _ in range(2)
        ]
        with workload.Feed(broker.address, topic, 4, rate=50):
            replicas[0].wait_for_log("incident opened")
            yield cluster, outcome
            time.sleep(30)
        passed, result = compare(broker, replicas[0])
        codes = [replica.process.poll() for replica in replicas]
        outcome += [passed and codes == [None, None], f"{result}; {codes.count(None)} of 2 running"]


def compare(broker, daemon):
    broker.wait_until_consumed(daemon.group, daemon.topic, timeout=300)
    with Daemon(broker.address, daemon.topic, group=unique(), settings=workload.SETTINGS) as calm:
        broker.wait_until_consumed(calm.group, calm.topic, timeout=300)
    seen, expected = workload.published(broker, daemon), workload.published(broker, calm)
    events, letters = (sum(map(len, kind.values())) for kind in seen)
    same = bool(events) and seen == expected
    verdict = "the same as" if same else "NOT those of"
    return same, f"{events:,} events and {letters:,} dead letters, {verdict} an undisturbed run"


SCENARIOS = {
    "kills": kills,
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
