import pytest

from tests.support import workload
from tests.support.daemon import Daemon


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def start(broker):
    """Starts daemons with a preset or the workload's settings. Afterwards it kills them, and
    prints their logs."""
    started = []

    def start(topic, client="kafka-python", settings=None, forked=True, preset=None, **options):
        flags, scoring = (["--preset", preset], {}) if preset else ([], workload.SETTINGS)
        options["settings"] = scoring | {"kafka.client": client} | (settings or {})
        started.append(Daemon(broker.address, topic, *flags, forked=forked, **options))
        return started[-1]

    yield start
    for number, daemon in enumerate(started):
        daemon.kill()
        lines = [line for line in daemon.output.splitlines() if '"event": "incident' not in line]
        print(f"--- daemon {number}", *lines[-60:], sep="\n")
