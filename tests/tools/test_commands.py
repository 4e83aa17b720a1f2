import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from streamer import commands
from streamer.events import Feedback
from tests.support.command import error_line, streamer
from tests.support.daemon import Daemon, eventually
from tests.support.kafka import unique
from tests.support.pump import FAULT, PUMP_SETTINGS, pump_rows

SETTINGS = PUMP_SETTINGS | {"kafka.instance_id": "only"}


def feedback(broker, group, incident, verdict):
    where = "--brokers", broker.address, "--group", group
    return streamer("feedback", incident, verdict, *where, "--wait=60s")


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


def test_a_verdict_is_answered_after_the_feedback_topic_has_been_made_anew(broker):
    topic = broker.topic()
    broker.send(topic, pump_rows())
    with Daemon(broker.address, topic, settings=SETTINGS, forked=True) as daemon:
        broker.wait_until_consumed(daemon.group, topic)
        incident = broker.read_json(daemon.alerts_topic)[0]["incident"]
        assert "remembers incident" in error_line(feedback(broker, topic, "0" * 20, "real"))
        assert "is marked real" in feedback(broker, topic, incident, "real").output

        broker.delete(daemon.feedback_topic)
        broker.topic(name=daemon.feedback_topic)
        assert "is marked normal" in feedback(broker, topic, incident, "normal").output
    assert [line["verdict"] for line in daemon.logs("feedback applied")] == ["real", "normal"]


def test_feedback_to_a_group_that_never_ran_is_refused(broker):
    group = unique()
    assert f"no daemon has run with --group {group}" in error_line(
        feedback(broker, group, "0" * 20, "real")
    )


def test_an_id_that_was_cut_short_is_refused(broker):
    assert "is no incident id" in error_line(feedback(broker, unique(), "0123abcd", "real"))


def test_without_an_answers_topic_a_verdict_is_queued_in_the_form_that_any_daemon_reads(broker):
    group = unique()
    topic = broker.topic(name=f"{group}.feedback")
    result = feedback(broker, group, "0" * 20, "real")
    assert (result.exit_code, "is queued" in result.stderr) == (0, True)
    (message,) = broker.read(topic)
    assert msgspec.json.decode(message.value, type=Feedback) == Feedback("0" * 20, "real")


FIELDS = st.sampled_from(["id", "sent", "incident", "verdict", "key", "pattern", "start", "end"])
NAMES = st.sampled_from(["feedback", "inspect", "mute", "unmute", "reset", None, 7])


@given(NAMES, st.dictionaries(FIELDS, st.none() | st.floats() | st.text() | st.just("real")))
def test_any_message_is_either_refused_or_a_command_that_survives_a_round_trip(name, fields):
    try:
        command = commands.decode(json.dumps({"command": name, **fields}).encode())
    except ValueError:
        return
    assert commands.decode(msgspec.json.encode(command)) == command
