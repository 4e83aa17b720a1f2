import pytest
from pydantic import ValidationError

from streamer.settings.kafka import KafkaSettings, SecuritySettings


@pytest.mark.parametrize(
    "given", ["a:9092,b:9093", "a, b:9093", " a:9092 b:9093,", ["a", "b:9093"]]
)
def test_brokers_as_people_write_them_give_one_list(given):
    assert KafkaSettings(brokers=given).brokers == "a:9092,b:9093"


@pytest.mark.parametrize("given", ["", "kafka://a:9092", "a:port", "a:99999", "user:secret@a:1"])
def test_a_broker_that_is_not_host_and_port_is_refused(given):
    with pytest.raises(ValidationError, match="expected HOST:PORT"):
        KafkaSettings(brokers=given)


def test_two_groups_share_no_state_feedback_or_dead_letters():
    def own(group):
        settings = KafkaSettings(topic="pumps", group=group)
        return {settings.state_topic, settings.feedback_topic, settings.dead_letter_topic}

    assert own("a") == {"a.state.pumps", "a.feedback", "a.dead-letters"}
    assert not own("a") & own("b")


def test_a_daemon_cannot_be_set_to_read_its_own_output():
    with pytest.raises(ValidationError, match="topic and alerts_topic are both"):
        KafkaSettings(topic="streamer.alerts")


def test_a_group_that_makes_no_topic_name_is_refused():
    with pytest.raises(ValidationError, match="is no topic name"):
        KafkaSettings(group="my group")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"username": "u", "password": "p"}, "need protocol SASL_SSL"),
        ({"ca_file": "ca.pem"}, "need protocol SSL"),
        ({"protocol": "sasl_ssl", "username": "u"}, "needs username, and password"),
        ({"protocol": "SSL", "key_file": "k.pem"}, "needs cert_file"),
        ({"password": "p", "password_file": "f"}, "not both"),
    ],
)
def test_credentials_that_would_be_ignored_are_refused(given, message):
    with pytest.raises(ValidationError, match=message):
        SecuritySettings(**given)


@pytest.mark.parametrize(
    "given",
    [
        {"properties": {"acks": 1}},
        {"properties": {"isolation": {"level": "read_uncommitted"}}},
        {"properties": {"ENABLE_AUTO_COMMIT": True}},
        {"topic_config": {"cleanup.policy": "delete"}},
        {"state_topic_config": {"max.message.bytes": 1000}},
    ],
)
def test_what_would_break_the_guarantees_cannot_be_passed_through(given):
    with pytest.raises(ValueError, match="would break the guarantees"):
        KafkaSettings(**given)


def test_several_topics_each_have_their_own_state():
    settings = KafkaSettings(topic=["plant", " site.* ", "plant"])
    assert settings.topic == "plant,site.*"
    assert settings.state_topic_of("site.a") == "streamer.state.site.a"
    with pytest.raises(ValueError, match="must contain"):
        KafkaSettings(topic="a,b", state_topic="one")
