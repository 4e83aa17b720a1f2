"""The presets that gather flows by host, on a simulated office."""

import json
from itertools import chain

import pytest

from streamer.errors import StreamerError
from streamer.settings.load import load_settings
from tests.support import network
from tests.support.decoding import decode, said
from tests.support.network import HOUR, START, Flow
from tests.support.replay import replay
from tests.support.staging import Staging

LAYOUTS = ["zeek", "suricata", "goflow2"]


def preset(name, *assignments):
    return load_settings(None, assignments, {"preset": name}, {})


def gathered(flows, layout, *assignments):
    given = preset(f"{layout}-hosts", *assignments)
    return Staging(given).push(network.log(flows, layout), 5000).flush()


def replayed(path, flows, layout="zeek"):
    path.write_text("\n".join(map(json.dumps, network.log(flows, layout))))
    return replay(path, "--preset", f"{layout}-hosts").events


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(LAYOUTS)))
def test_each_attack_opens_one_incident_that_names_its_host_and_target(tmp_path, seed, layout):
    flows, attacks = network.attacked_office(seed=seed)
    found, false = network.judge(replayed(tmp_path / "log.json", flows, layout), attacks)
    assert found == dict.fromkeys(attacks, 1)
    assert len(false) <= 1  # A desk's bursts have a heavy tail: one in seed 1 has 113 flows.


def test_one_hosts_habit_is_an_incident_in_another_even_in_its_first_minute(tmp_path):
    flows, later = network.office(hours=6), START + 5 * HOUR
    copies = {
        source: [
            flow._replace(source=newcomer)
            for flow in flows
            if flow.source == source and later <= flow.start < later + HOUR / 4
        ]
        for source, newcomer in ((network.MONITOR, "10.0.3.1"), (network.BACKUP, "10.0.3.2"))
    }
    events = replayed(tmp_path / "log.json", [*flows, *chain(*copies.values())])
    assert network.judge(events, copies) == (dict.fromkeys(copies, 1), [])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_a_hosts_minute_and_no_vector_for_those_that_answer(layout):
    host, server = network.desk(0), network.SERVER
    flows = [Flow(START + 1, host, server, 22, "SF", 2, 1000, 3000)] * 3
    flows += [Flow(START + 5, host, "10.0.0.9", port, "REJ", received=40) for port in (1, 8080)]
    flows += [Flow(START + 6, host, "8.8.8.8", 443, "S0"), Flow(START, "8.8.4.4", host, 23, "S0")]
    [vector] = gathered(flows, layout).vectors
    assert (vector.key, vector.time) == (host, START + 60)
    counts = {"flows": 6, "targets": 3, "ports": 4, "repeats": 3, "failed": 3, "logins": 3}
    megabytes = {"sent": 0.00318} | ({} if layout == "goflow2" else {"received": 0.00908})
    assert vector.values == counts | megabytes


def test_goflow2_scales_bytes_by_the_sampling_rate():
    [record] = network.log([Flow(START, "10.0.0.7", "8.8.8.8", 443, sent=1500)], "goflow2")
    result = Staging(preset("goflow2-hosts")).push([record | {"sampling_rate": 1000}]).flush()
    assert result.values[0]["sent"] == 1.5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_home_network_has_keys_and_a_known_scanner_can_be_left_out(layout):
    sources = ["10.0.0.7", "45.1.2.3", "45.1.2.4", "45.9.9.9", "2001:470::1"]
    flows = [Flow(START, source, "8.8.8.8", 443, "S0") for source in sources]
    [field] = preset(f"{layout}-hosts").input.key
    named = "input.home=45.1.2.0/24,2001:470::/32", f"input.exclude.{field}=45.1.2.4"
    assert [one.key for one in gathered(flows, layout).vectors] == ["10.0.0.7"]
    assert [one.key for one in gathered(flows, layout, *named).vectors] == sources[1::3]


@pytest.mark.parametrize("size", [7, 500])
def test_a_home_network_that_is_not_named_is_pointed_out_once(size):
    def advice(home):
        flows = [Flow(START + i, f"45.1.{i}.1", home, 23, "S0") for i in range(200)]
        return said(decode(network.log(flows, "zeek"), preset("zeek-hosts"), size=size), "advice")

    [message] = advice("93.184.216.7")
    assert "'93.184.216.7'" in message and "--set input.home=" in message
    assert advice("10.0.0.3") == []


def test_a_home_that_is_no_address_range_is_refused():
    with pytest.raises(StreamerError, match=r"input\.home.*10\.0\.0/8"):
        preset("zeek-hosts", "input.home=10.0.0/8")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_presets_for_single_flows_name_source_target_port_and_id(layout):
    flows = [Flow(START + i, "10.0.0.7", "8.8.8.8", 443, "S0") for i in range(1100)]
    result = Staging(preset(layout)).push(network.log(flows, layout), 5000)
    *ends, flow_id = (next(iter(values)) for values in result.vectors[5].context.values())
    assert (ends, flow_id[-1]) == (["10.0.0.7", "8.8.8.8", "443"], "5")


@pytest.mark.parametrize("name", LAYOUTS + [f"{layout}-hosts" for layout in LAYOUTS])
def test_fields_that_a_scan_lacks_give_no_warning(name):
    flows = [Flow(START + i, "10.0.0.7", "8.8.8.8", 443, "S0") for i in range(2100)]
    result = decode(network.log(flows, name.removesuffix("-hosts")), preset(name), size=500)
    assert (len(result.records), result.notices) == (2100, [])


def test_a_lone_hosts_upload_leads_with_its_target_and_ends_after_a_quarter_of_an_hour(tmp_path):
    host, at = network.desk(0), START + 10 * HOUR
    flows = [
        Flow(start + n, host, network.SERVER, 443, sent=900)
        for start in range(START, START + 12 * HOUR, 60)
        for n in range(3 + start % 7)
    ]
    opened, resolved = replayed(tmp_path / "log.json", flows + network.attack("upload", host, at))
    assert next(iter(opened["context"].values())) == [{"value": "10.9.3.7", "count": 1}]
    assert (opened["time"][11:16], resolved["time"][11:16]) == ("10:04", "10:19")
