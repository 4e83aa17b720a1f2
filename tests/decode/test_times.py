"""Spellings of a time, and local clocks through summer time."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as configure
from hypothesis import strategies as st

from streamer.decode.times import UNREADABLE, TimeReader, to_seconds
from streamer.settings.input import InputSettings

MOMENT = datetime(2024, 3, 4, 13, 5, tzinfo=UTC).timestamp()
CHANGES = [
    ("Europe/Berlin", "2026-10-25T01:00Z"),
    ("Europe/Berlin", "2026-03-29T01:00Z"),
    ("America/New_York", "2026-11-01T06:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
]


def local(instants, zone):
    return [datetime.fromtimestamp(t, ZoneInfo(zone)).strftime("%F %T") for t in instants]


@pytest.mark.parametrize(
    "text",
    [
        "2024/03/04 13:05:00",
        "2024-3-4 13:05",
        "04.03.2024 13:05:00,000",
        "4.3.2024, 13:05",
        "4 Mar 2024 13:05",
        "04-MAR-2024 1:05:00 pm",
        "March 4, 2024 1:05 PM",
        "04/Mar/2024:14:05:00 +0100",
        "Mon, 04 Mar 2024 13:05:00 GMT",
        "2024-03-04 13:05:00 UTC",
    ],
)
def test_a_spelling_with_one_meaning_is_read(text):
    assert to_seconds([text], None).tolist() == [MOMENT]


@pytest.mark.parametrize(
    "text",
    ["04/03/2024", "04-03-2024 13:05", "04.03.24", "4 Mar 2024 13:05 PM", "2024/03/04 13:05 EST"],
)
def test_a_spelling_in_doubt_is_not_guessed(text):
    assert to_seconds([text], None).tolist() == [UNREADABLE]


def test_only_a_time_without_an_offset_is_in_the_zone():
    reader = TimeReader(InputSettings(time="t", timezone="Asia/Kolkata"))
    cells = ["2024-03-04 18:35", "2024-03-04T13:05Z", MOMENT, datetime(2024, 3, 4, 18, 35)]
    assert reader.seconds({"t": cells}).tolist() == [MOMENT] * 4
    days = TimeReader(InputSettings(time="t", timezone="Asia/Kolkata", time_format="spreadsheet"))
    assert days.seconds({"t": [45355 + (18 * 60 + 35) / 1440]}).tolist() == [MOMENT]


def test_the_first_and_last_local_days_do_not_raise():
    reader = TimeReader(InputSettings(time="t", timezone="Asia/Tokyo"))
    seconds = reader.seconds({"t": ["0001-01-01 00:00", "9999-12-31 23:59", "soon"]})
    assert np.isinf(seconds).tolist() == [True, False, True]


@configure(derandomize=True, deadline=None, max_examples=60)
@given(
    change=st.sampled_from(CHANGES),
    step=st.sampled_from([60, 300, 900, 1800, 3600]),
    phase=st.integers(0, 59),
    size=st.integers(1, 200),
)
def test_keys_in_local_time_keep_their_instants_through_a_change_and_restarts(
    change, step, phase, size
):
    zone, at = change
    if "Lord_Howe" in zone:  # a longer step than its change of half an hour shows no repeat
        step = min(step, 1800)
    start = datetime.fromisoformat(at).timestamp() - 3 * 3600 + phase
    one = np.arange(start, start + 6 * 3600, step).tolist()
    instants, keys = one * 2, ["a"] * len(one) + ["b"] * len(one)  # b's backlog comes after a's
    clocks, settings = local(instants, zone), InputSettings(time="t", key="k", timezone=zone)
    seconds, stored = [], {}
    for first in range(0, len(clocks), size):
        reader = TimeReader(settings, stored)
        part = slice(first, first + size)
        seconds += reader.seconds({"t": clocks[part], "k": keys[part]}).tolist()
        stored = reader.latest
    assert seconds == instants


def test_repeats_and_a_little_disorder_stay_in_their_pass_of_the_repeated_hour():
    change = datetime.fromisoformat("2026-10-25T01:00Z").timestamp()
    minutes = [-61, -60, -60, -30, -31, -1, 0, -2, 1, 1, 20, 19, 45, 60]
    instants = [change + 60 * minute for minute in minutes]
    reader = TimeReader(InputSettings(time="t", timezone="Europe/Berlin"))
    assert reader.seconds({"t": local(instants, "Europe/Berlin")}).tolist() == instants
