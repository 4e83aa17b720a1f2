from tests.support.command import error_line, streamer
from tests.support.daemon import Daemon, eventually
from tests.support.kafka import unique
from tests.support.pump import FAULT, PUMP_SETTINGS, pump_rows

SETTINGS = PUMP_SETTINGS | {"kafka.instance_id": "only"}


def feedback(broker, group, incident, verdict):
    return streamer("feedback", incident, verdict, "--brokers", broker.address, "--group", group)


def wait_for_counts(daemon, **counts):
    eventually(lambda: [s["feedback"] for s in daemon.status()["streams"]] == [counts], what=counts)


def test_a_verdict_shows_in_the_status_survives_a_crash_and_can_be_changed(broker):
    topic = broker.topic()
    broker.send(topic, pump_rows())
    with Daemon(broker.address, topic, settings=SETTINGS, forked=True) as daemon:
        broker.wait_until_consumed(daemon.group, topic)
        events = broker.read_json(daemon.alerts_topic)
        incident = next(e["incident"] for e in events if e["source"]["offset"] in FAULT)
        wait_for_counts(daemon, real=0, normal=0)

        assert feedback(broker, daemon.group, incident, "real").exit_code == 0
        wait_for_counts(daemon, real=1, normal=0)

    with Daemon(broker.address, topic, settings=SETTINGS, forked=True) as daemon:
        wait_for_counts(daemon, real=1, normal=0)
        assert feedback(broker, daemon.group, f'"{incident.upper()}",', "Normal").exit_code == 0
        wait_for_counts(daemon, real=0, normal=1)


def test_feedback_to_a_group_that_never_ran_is_refused(broker):
    group = unique()
    assert f"no daemon has run with --group {group}" in error_line(
        feedback(broker, group, "0" * 20, "real")
    )


def test_an_id_that_was_cut_short_is_refused(broker):
    assert "is no incident id" in error_line(feedback(broker, unique(), "0123abcd", "real"))
