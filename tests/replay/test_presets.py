"""Presets from the first byte to the event, where their records hold only some of the features."""

import json

import numpy as np

from tests.support.replay import replay

MOMENT = 1_700_000_000


def incidents(path, lines, preset):
    path.write_text("\n".join(lines))
    result = replay(path, "--preset", preset)
    assert result.summary["records"].endswith(" 0 rejected")
    return [event for event in result.events if event["type"] == "opened"]


def test_telegraf_finds_a_flood_in_a_counter_and_is_quiet_about_its_reset(tmp_path):
    random, lines, received = np.random.default_rng(0), [], 10**12
    for tick in range(800):
        received += int(random.normal(1e6, 1e5) * (50 if tick >= 750 else 1))
        if tick == 650:
            received = 1000
        lines += [
            f"{line} {(MOMENT + 10 * tick) * 10**9}"
            for line in (
                f"cpu,cpu=cpu-total,host=a usage_user={random.normal(20, 3)},usage_steal=0",
                f"mem,host=a used_percent={random.normal(60, 0.2)},total=8000000000i",
                f"net,host=a,interface=eth0 bytes_recv={received}i,err_in=0i",
                f"system,host=a uptime={tick}i",
            )
        ]
    [event] = incidents(tmp_path / "metrics.out", lines, "telegraf")
    assert event["key"] == "measurement=net,host=a,interface=eth0"
    assert 750 <= event["source"]["row"] // 4 < 755
    assert event["features"][0]["name"] == "bytes_recv"


def test_zeek_finds_a_scan_whose_connections_have_no_duration_or_bytes(tmp_path):
    random, lines = np.random.default_rng(0), []
    for row in range(800):
        scan = {"id.resp_p": row, "conn_state": "S0", "orig_pkts": 1, "resp_pkts": 0}
        sizes = random.lognormal([0, 6, 9, 2, 3], 0.5).round(2).tolist()
        names = ["duration", "orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts"]
        usual = {"id.resp_p": 443, "conn_state": "SF", **dict(zip(names, sizes, strict=True))}
        record = scan if row >= 750 else usual
        lines.append(json.dumps({"ts": MOMENT + row, "proto": "tcp", **record}))
    [event] = incidents(tmp_path / "conn.log", lines, "zeek")
    assert 750 <= event["source"]["row"] < 755
