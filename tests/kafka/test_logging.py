import logging

from streamer.kafka.confluent_client.shared import FewerFailures


def test_failed_connections_are_logged_every_ten_seconds_and_other_lines_always():
    fewer = FewerFailures()

    def passes(facility, second):
        line = {"msg": "%s [%s] %s", "args": (facility, "consumer-1", "text"), "created": second}
        return fewer.filter(logging.makeLogRecord(line))

    assert [second for second in range(100, 125) if passes("FAIL", second)] == [100, 110, 120]
    assert passes("SESSTMOUT", 124)
