import pytest

from tests.support import workload
from tests.support.daemon import Daemon


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def start(broker):
    """Starts daemons with the workload's settings; afterwards, kills them and prints their logs."""
    started = []

    def start(topic, client="kafka-python", settings=None, forked=True, **options):
        settings = workload.SETTINGS | {"kafka.client": client} | (settings or {})
        started.append(Daemon(broker.address, topic, settings=settings, forked=forked, **options))
        return started[-1]

    yield start
    for number, daemon in enumerate(started):
        daemon.kill()
        lines = [line for line in daemon.output.splitlines() if '"event": "incident' not in line]
        print(f"--- daemon {number}", *lines[-60:], sep="\n")
