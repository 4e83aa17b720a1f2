"""Line breaks inside the strings of line protocol, as Telegraf writes them."""

from hypothesis import given
from hypothesis import settings as configure
from hypothesis import strategies as st

from streamer.decode.formats.influx import InfluxFormat


@configure(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.lists(st.text('a=,# "\\\n\r', max_size=8), min_size=1, max_size=2), min_size=1))
def test_any_strings_are_read_back(records):
    def line(texts):
        escaped = (text.replace("\\", "\\\\").replace('"', '\\"') for text in texts)
        return "log " + "".join(f's{at}="{text}",' for at, text in enumerate(escaped)) + "x=1 5"

    parsed = InfluxFormat().parse("\n".join(map(line, records)).encode())
    assert parsed == [
        {f"s{at}": text for at, text in enumerate(texts)}
        | {"x": 1, "measurement": "log", "time": 5}
        for texts in records
    ]


def test_a_stray_quote_costs_only_its_line_though_a_string_follows():
    bad, *good = InfluxFormat().parse(b'm s="x\nm a=1\nm s="y\nz"')
    assert bad.reason == "malformed"
    assert good == [{"a": 1, "measurement": "m"}, {"s": "y\nz", "measurement": "m"}]
