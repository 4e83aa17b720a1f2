import pytest

from streamer.export.alert_queue import MAX_RESOLVED, AlertQueue
from tests.support.exported import event

T = 1_800_000_000


@pytest.fixture
def outbox():
    return AlertQueue(resend_interval=60, min_firing=90)


def deliver(outbox, first, last):
    """Accept what is due at each second, and return (second sent, second at which it ends)."""
    sent = []
    for second in range(first, last):
        alerts = outbox.due(T + second)
        outbox.sent(alerts, T + second)
        sent += [(second, alert.ends - T) for alert in alerts]
    return sent


def test_open_incident_is_resent_well_before_it_expires(outbox):
    outbox.publish([event()], T)
    assert deliver(outbox, 0, 150) == [(0, 240), (60, 300), (120, 360)]


def test_update_is_sent_at_once(outbox):
    outbox.publish([event()], T)
    deliver(outbox, 0, 10)
    outbox.publish([event("updated", score=9.0)], T + 10)
    assert [alert.event.score for alert in outbox.due(T + 10)] == [9.0]


def test_long_incident_ends_at_once_and_the_end_is_repeated_until_expiry(outbox):
    outbox.publish([event()], T)
    deliver(outbox, 0, 100)
    outbox.publish([event("resolved")], T + 100)
    assert deliver(outbox, 100, 1000) == [(100, 100), (160, 100), (220, 100), (280, 100)]


def test_incident_that_is_over_on_arrival_fires_for_the_least_time(outbox):
    outbox.publish([event(), event("resolved")], T)
    assert deliver(outbox, 0, 100) == [(0, 90), (60, 90), (90, 90)]


def test_incident_that_passed_during_an_outage_fires_when_the_instance_is_back(outbox):
    outbox.publish([event(), event("resolved")], T)
    for second in range(0, 5000, 10):
        assert outbox.due(T + second)
    assert deliver(outbox, 5000, 5001) == [(5000, 5090)]


def test_resolve_during_a_request_is_not_taken_for_sent(outbox):
    outbox.publish([event()], T)
    in_flight = outbox.due(T)
    outbox.publish([event("resolved")], T)
    outbox.sent(in_flight, T)
    assert deliver(outbox, 1, 2) == [(1, 90)]


def test_incident_handed_over_is_neither_resent_nor_resolved(outbox):
    outbox.publish([event()], T)
    deliver(outbox, 0, 1)
    outbox.sync([], T + 1)
    assert deliver(outbox, 1, 1000) == []


def test_restored_incident_fires_from_its_own_start(outbox):
    outbox.sync([(event("updated"), T - 500)], T)
    assert [(alert.starts, alert.ends) for alert in outbox.due(T)] == [(T - 500, T + 240)]


def test_new_alert_seems_to_start_when_it_is_first_sent_so_that_its_group_waits(outbox):
    outbox.sync([(event(), T - 500), (event(incident="months ago"), T - 1e7)], T)
    announced = {}
    for second in (0, 60, 120):
        alerts = outbox.due(T + second)
        outbox.sent(alerts, T + second)
        announced[second] = [alert.announced for alert in alerts]
    assert announced == {0: [T, None], 60: [T, None], 120: [None, None]}


def test_stale_status_does_not_reopen_a_resolved_incident(outbox):
    outbox.publish([event(), event("resolved")], T)
    deliver(outbox, 0, 100)
    outbox.sync([(event(), None)], T + 100)
    assert {ends for _, ends in deliver(outbox, 100, 1000)} == {90}


@pytest.mark.parametrize("time", [None, "2099-01-01T00:00:00.000Z", "0001-01-01T00:00:00.000Z"])
def test_unknown_or_absurd_start_becomes_now(outbox, time):
    outbox.publish([event(time=time)], T)
    assert outbox.due(T)[0].starts == T


def test_dead_instance_costs_bounded_memory_and_keeps_open_incidents(outbox):
    over = [event("resolved", str(i)) for i in range(MAX_RESOLVED + 7)]
    assert outbox.publish([event(incident="open"), *over], T) == 7
    kept = [alert.event.incident for alert in outbox.due(T)]
    assert kept[:2] == ["open", "7"]
    assert len(kept) == MAX_RESOLVED + 1
