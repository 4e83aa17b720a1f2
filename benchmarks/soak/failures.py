"""The soak's trials of one failure each. Each returns whether it passed, and a line of results."""

import difflib
import itertools
import pprint
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime
from types import SimpleNamespace

from tests.support import workload
from tests.support.broker import Cluster
from tests.support.daemon import Daemon, eventually
from tests.support.kafka import Broker, unique

PARTITIONS = 8
SETTINGS = workload.SETTINGS | {
    "daemon.checkpoint_interval": "2s",
    "daemon.checkpoint_max_interval": "2s",
}
BACK_WITHIN = 15
"""Seconds from a broker's return until a replica publishes again."""
EXIT_WITHIN = 30
"""Seconds from SIGTERM, after which Kubernetes kills."""


def restart(client):
    """The only broker is restarted twice; then it is killed, and stays away past the session."""
    delays = []
    with under_load(client, replicas=1) as trial:
        (daemon,) = trial.replicas
        for end, away in (
            (trial.cluster.stop, 0),
            (trial.cluster.stop, 0),
            (trial.cluster.kill, 25),
        ):
            end()
            time.sleep(away)
            trial.cluster.start()
            back, seen = time.time(), len(daemon.logs("incident"))
            line = daemon.wait_for_log("incident", seen + 1, timeout=180)
            delays.append(datetime.fromisoformat(line["timestamp"]).timestamp() - back)
            time.sleep(10)
    passed, result = trial.outcome
    told = ", ".join(f"{delay:.1f}" for delay in delays)
    return passed and max(delays) < BACK_WITHIN, f"an event after {told} s; {result}"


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


def stuck(client):
    """SIGTERM for a replica whose poll never returns, and for one whose broker has gone."""
    with Cluster() as cluster:
        broker, settings = Broker(cluster.address), SETTINGS | {"kafka.client": client}
        hung, alone = (
            Daemon(broker.address, broker.topic(), settings=settings, faults=faults)
            for faults in ({"stuck": True}, None)
        )
        with hung, alone:
            hung.wait_for_log("fault: stuck")
            workload.send(broker, alone.topic, 0, 330)
            alone.wait_for_log("incident opened")
            cluster.kill()
            began, seconds = time.monotonic(), []
            for daemon in (alone, hung):
                daemon.process.terminate()
            for daemon in (alone, hung):
                daemon.wait()
                seconds.append(time.monotonic() - began)
    result = "ended after {:.0f} s without a broker, and after {:.0f} s when stuck"
    return max(seconds) < EXIT_WITHIN, result.format(*seconds)


@contextmanager
def under_load(client, nodes=1, replicas=2):
    """Replicas that must outlive the block, on a topic being fed. It sets `outcome` at the end."""
    settings = SETTINGS | {"kafka.client": client, "kafka.session_timeout": "20s"}
    with Cluster(nodes) as cluster, ExitStack() as stack:
        broker = Broker(cluster.address)
        topic = broker.topic(PARTITIONS)
        lasting = [
            stack.enter_context(Daemon(broker.address, topic, settings=settings, forked=True))
            for _ in range(replicas)
        ]
        trial = SimpleNamespace(cluster=cluster, replicas=lasting)
        with workload.Feed(broker.address, topic, PARTITIONS, rate=50, staggered=True):
            eventually(lambda: any(one.logs("incident opened") for one in lasting))
            yield trial
            time.sleep(20)
        passed, result = compare(broker, lasting[0], topic, workload.SETTINGS)
        ended = sum(replica.process.poll() is not None for replica in lasting)
        trial.outcome = passed and not ended, result + f"; {ended} replicas ended" * bool(ended)


def compare(broker, daemon, topic, settings):
    """Whether `daemon`'s group has published what one undisturbed daemon makes of `topic`."""
    broker.wait_until_consumed(daemon.group, topic, timeout=300)
    with Daemon(broker.address, topic, group=unique(), settings=settings, forked=True) as calm:
        broker.wait_until_consumed(calm.group, topic, timeout=600)
    seen, expected = workload.published(broker, daemon), workload.published(broker, calm)
    events, letters = (sum(map(len, kind.values())) for kind in seen)
    if topic != daemon.topic:
        seen, expected = (
            (seen[0], _copied_letters(broker, daemon)),
            (expected[0], _copied_letters(broker, calm)),
        )
    same = bool(events) and seen == expected
    if not same:
        lines = (pprint.pformat(one, width=200).splitlines() for one in (expected, seen))
        print(*itertools.islice(difflib.unified_diff(*lines), 60), sep="\n", file=sys.stderr)
    verdict = "the same as" if same else "NOT those of"
    return same, f"{events:,} events and {letters:,} dead letters, {verdict} an undisturbed run"


def _copied_letters(broker, daemon):
    """Values alone, as their places are those in the input. What was too large was never copied."""
    letters = broker.read(daemon.dead_letter_topic)
    copied = [one for one in letters if dict(one.headers)["streamer.reason"] != b"too_large"]
    return sorted(repr(one.value) for one in copied)
