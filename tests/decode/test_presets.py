"""Each preset on records laid out as its producer documents them."""

import pytest

from streamer.errors import StreamerError
from streamer.settings.load import load_settings, preset_path
from tests.support.decoding import decode, preset, read, said

MOMENT = 1_700_000_000


def decode_with(name, values):
    result = decode(values * 3, preset(name), size=len(values))
    assert (result.rejected, said(result, "absent")) == ([], [])
    result.present = [
        {name: value for name, value in record.items() if value is not None}
        for record in result.records
    ]
    assert result.present == result.present[: len(result.present) // 3] * 3
    assert {name for record in result.present for name in record} == set(result.names)
    return result


METRICS = [
    (
        "cpu",
        {"cpu": "cpu-total"},
        {"usage_user": 2.5, "usage_system": 1.5, "usage_iowait": 0.5, "usage_steal": 0.0},
    ),
    ("mem", {}, {"used_percent": 41.5, "available_percent": 52.5}),
    ("system", {}, {"load1": 0.25, "load5": 0.5}),
    (
        "net",
        {"interface": "eth0"},
        {"bytes_recv": 9_000_000_001, "bytes_sent": 77, "err_in": 0, "drop_in": 4},
    ),
    ("diskio", {"name": "sda"}, {"read_bytes": 4096, "write_bytes": 512, "io_time": 12}),
    ("disk", {"path": "/var", "device": "sda1"}, {"used_percent": 61.5, "inodes_used": 9000}),
    (
        "kubernetes_pod_container",
        {"namespace": "shop", "pod_name": "cart-0", "container_name": "app", "node_name": "n1"},
        {"cpu_usage_nanocores": 170_000_000, "memory_working_set_bytes": 62_000_000},
    ),
    ("system", {}, {"uptime": 86400}),
    ("swap", {}, {"used_percent": 1.5}),
]


def test_telegraf_line_protocol_gives_a_stream_for_each_device_of_a_host():
    def line(name, tags, fields):
        tags = "".join(f",{tag}={value}" for tag, value in {"host": "web1", **tags}.items())
        cells = [f"{k}={v}i" if isinstance(v, int) else f"{k}={v}" for k, v in fields.items()]
        return f"{name}{tags} {','.join(cells)},other=1i {MOMENT}000000000\n".encode()

    result = decode_with("telegraf", [line(*metric) for metric in METRICS])
    assert result.present[:7] == [fields for _, _, fields in METRICS[:7]]
    assert result.keys[3] == "measurement=net,host=web1,interface=eth0"
    assert (len(set(result.keys)), set(result.times), result.filtered) == (7, {MOMENT}, 6)
    counters = {feature.name for feature in result.features if feature.kind == "counter"}
    assert counters == {*METRICS[3][2], *METRICS[4][2]}


@pytest.mark.parametrize("batched", [False, True])
def test_telegraf_json_gives_the_same_features(batched):
    metrics = [
        {"fields": fields, "name": name, "tags": {"host": "web1", **tags}, "timestamp": MOMENT}
        for name, tags, fields in METRICS
    ]
    result = decode_with("telegraf-json", [{"metrics": metrics}] if batched else metrics)
    assert result.present[:7] == [
        {f"fields.{name}": value for name, value in fields.items()} for _, _, fields in METRICS[:7]
    ]
    assert result.keys[4] == "name=diskio,tags.host=web1,tags.name=sda"
    assert (set(result.times), result.filtered) == ({MOMENT}, 6)
    assert sum(feature.kind == "counter" for feature in result.features) == 7


@pytest.mark.parametrize("wrapped", [False, True])
def test_zeek_keeps_a_scan_that_has_no_duration_and_passes_over_other_logs(wrapped):
    ends = {"id.orig_h": "192.0.2.1", "id.orig_p": 50000, "id.resp_h": "198.51.100.2"}
    common = {"ts": MOMENT + 0.5, "uid": "Cx1", **ends, "id.resp_p": 443, "proto": "tcp"}
    scan = common | {"conn_state": "S0", "history": "S", "orig_pkts": 1, "resp_pkts": 0}
    sizes = {"duration": 0.25, "orig_bytes": 700, "resp_bytes": 5000, "tunnel_parents": []}
    whole = scan | sizes | {"conn_state": "SF", "service": "ssl"}
    logs = [("conn", whole), ("conn", scan), ("dns", common | {"query": "example.org"})]
    result = decode_with("zeek", [{log: one} if wrapped else one for log, one in logs])
    assert result.present[1] == {
        "orig_pkts": 1,
        "resp_pkts": 0,
        "proto": "tcp",
        "conn_state": "S0",
        "id.resp_p": "443",
    }
    assert {feature.fill for feature in result.features if feature.kind == "number"} == {0}
    assert (set(result.times), result.filtered) == ({MOMENT + 0.5}, 3)


def test_zeek_logs_are_read_in_their_tab_separated_form_too(tmp_path):
    lines = [
        "#set_separator ,",
        "#path conn",
        "#fields ts uid id.resp_p proto duration orig_bytes conn_state",
        "#types time string port enum interval count string",
        f"{MOMENT}.5 Cx1 443 tcp 0.250000 700 SF",
        f"{MOMENT}.5 Cx2 22 tcp - - S0",
    ]
    path = tmp_path / "conn.log"
    path.write_text("#separator \\x09\n" + "\n".join(lines).replace(" ", "\t"))
    result = read(path, load_settings(preset_path("zeek"), [], {}, {}))
    assert (result.rejected, result.times) == ([], [MOMENT + 0.5] * 2)
    seen = [(one["id.resp_p"], one["duration"], one["orig_bytes"]) for one in result.records]
    assert seen == [("443", 0.25, 700), ("22", None, None)]


def test_suricata_keeps_flows_with_or_without_ports_and_passes_over_alerts():
    counts = {"pkts_toserver": 3, "pkts_toclient": 2, "bytes_toserver": 200, "bytes_toclient": 99}
    flow = counts | {"age": 4, "state": "closed", "reason": "timeout", "alerted": False}
    common = {"timestamp": "2023-11-14T23:13:20.000000+0100", "flow_id": 2**50, "flow": flow}
    web = {"proto": "TCP", "src_port": 50000, "dest_port": 80, "app_proto": "http"}
    result = decode_with(
        "suricata",
        [
            common | web | {"event_type": "flow", "tcp": {"tcp_flags": "1b", "syn": True}},
            common | {"event_type": "flow", "proto": "ICMP", "icmp_type": 8, "icmp_code": 0},
            common | web | {"event_type": "alert", "alert": {"severity": 2}},
        ],
    )
    assert [record["dest_port"] for record in result.records[:2]] == ["80", None]
    assert result.records[1]["flow.bytes_toserver"] == 200
    assert (set(result.times), result.filtered) == ({MOMENT}, 3)


def test_goflow2_gives_a_stream_for_each_exporter():
    flow = {"bytes": 1500, "packets": 1, "etype": "IPv4", "proto": "TCP", "tcp_flags": 16}
    flow |= {"type": "SFLOW_5", "time_received_ns": MOMENT * 10**9, "sequence_num": 9}
    flow |= {"src_port": 50000, "dst_port": 443, "as_path": [], "src_addr": "198.51.100.2"}
    result = decode_with("goflow2", [flow | {"sampler_address": f"192.0.2.{i}"} for i in (1, 2)])
    assert (result.records[0]["bytes"], result.records[0]["dst_port"]) == (1500, "443")
    assert (result.keys[:2], set(result.times)) == (["192.0.2.1", "192.0.2.2"], {MOMENT})


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(StreamerError, match="goflow2, goflow2-hosts, otlp, otlp-json, prom"):
        preset_path("../streamer")
