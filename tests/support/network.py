"""A simulated office network, and its flows as Zeek, Suricata and goflow2 would log them."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

START, MINUTE, HOUR = 1_767_571_200, 60, 3600
RESOLVER, SERVER, MONITOR, BACKUP = "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"
ATTACKS = ("sweep", "scan", "guessing", "upload", "flood")


class Flow(NamedTuple):
    start: float
    source: str
    target: str
    port: int
    state: str = "SF"
    """As in Zeek: SF is complete, S0 had no answer, and REJ was refused."""
    duration: float = 0.0
    sent: int = 60
    received: int = 0

    @property
    def end(self):
        return self.start + self.duration

    @property
    def proto(self):
        return "udp" if self.port in (53, 123, 161) else "tcp"


def desk(number):
    return f"10.0.1.{number + 1}"


def office(hours, desks=8, seed=0):
    """Desks browse in bursts. A monitor polls 60 devices every minute, a backup uploads every half
    hour, and outsiders knock at the server."""
    rng, seconds, flows = np.random.default_rng(seed), hours * HOUR, []

    def moments(gap):
        return START + rng.uniform(0, seconds, int(seconds / gap))

    def complete(start, source, target, port, *medians):
        duration, sent, received = (np.array(medians) * rng.lognormal(0, 1, 3)).tolist()
        return Flow(start, source, target, port, "SF", duration, 60 + int(sent), int(received))

    for host in map(desk, range(desks)):
        for burst in moments(4 * MINUTE):
            for start in (burst + rng.uniform(0, 20, 1 + int(rng.lognormal(1, 0.8)))).tolist():
                site = SERVER if rng.random() < 0.3 else f"93.184.216.{rng.zipf(1.3) % 250}"
                flows.append(complete(start, host, RESOLVER, 53, 0.01, 10, 150))
                flows.append(complete(start, host, site, 443, 3, 2000, 30_000))
                if rng.random() < 0.03:
                    flows.append(Flow(start, host, site, 80, "S0"))
    for start in range(START, START + seconds, MINUTE):
        polled = (f"10.0.2.{device + 1}" for device in range(60))
        flows += [Flow(start + 5, MONITOR, one, 161, "SF", 0.01, 90, 140) for one in polled]
    for start in range(START + 600, START + seconds, HOUR // 2):
        size = int(rng.uniform(2e8, 3e8))
        flows.append(Flow(start, BACKUP, SERVER, 873, "SF", 100, size, size // 50))
    for start in moments(20).tolist():
        outsider = "45." + ".".join(map(str, rng.integers(1, 250, 3)))
        flows.append(Flow(start, outsider, SERVER, int(rng.integers(1, 9999)), "REJ", received=40))
    return flows


def attack(kind, host, start):
    """The flows of one of `ATTACKS`. Each has a target network of its own."""
    target = f"10.9.{ATTACKS.index(kind)}.7"
    match kind:
        case "sweep":
            return [Flow(start + i / 5, host, f"10.9.0.{i + 1}", 445, "S0") for i in range(254)]
        case "scan":
            return [Flow(start + i / 20, host, target, i + 1, "REJ", 0, 60, 40) for i in range(800)]
        case "guessing":
            return [Flow(start + i, host, target, 22, "SF", 4, 1900, 2600) for i in range(300)]
        case "upload":
            return [Flow(start, host, target, 443, "SF", 200, 2 * 10**9, 4 * 10**7)]
    return [Flow(start + i / 50, host, target, 443, "S0") for i in range(2000)]


def attacked_office(hours=6, desks=8, seed=0):
    """The flows, and each attack's. They follow each other in the last two hours, a desk each."""
    first = START + (hours - 2) * HOUR
    attacks = {
        kind: attack(kind, desk((place + seed) % desks), first + 1230 * place)
        for place, kind in enumerate(ATTACKS)
    }
    return office(hours, desks, seed) + [flow for own in attacks.values() for flow in own], attacks


def judge(events, attacks):
    """For each attack, the incidents that name its host and its target's network. Also the opening
    events of all other incidents."""
    false, found = [event for event in events if event["type"] == "opened"], {}
    for name, flows in attacks.items():
        own = [event for event in false if _tells_of(event, flows)]
        false, found[name] = [event for event in false if event not in own], len(own)
    return found, false


def _tells_of(event, flows):
    time, subnet = (
        datetime.fromisoformat(event["time"]).timestamp(),
        flows[0].target.rpartition("."),
    )
    named = [tally["value"] for tallies in event["context"].values() for tally in tallies]
    in_time = flows[0].start <= time <= flows[-1].end + 2 * MINUTE
    return in_time and event["key"] == flows[0].source and any(subnet[0] in one for one in named)


def log(flows, layout):
    """The records of the flows, each written when it ends."""
    write = {"zeek": _zeek, "suricata": _suricata, "goflow2": _goflow2}[layout]
    ordered = enumerate(sorted(flows, key=lambda flow: flow.end))
    return [record for n, flow in ordered for record in write(flow, n, 32768 + n * 7 % 28000)]


def _packets(flow, size):
    return 1 + size // 1400 + 2 * (flow.state == "SF" and flow.proto == "tcp") if size else 0


def _zeek(flow, number, source_port):
    record = {"ts": round(flow.start, 6), "uid": f"C{number:x}"}
    record |= {"id.orig_h": flow.source, "id.orig_p": source_port}
    record |= {"id.resp_h": flow.target, "id.resp_p": flow.port, "proto": flow.proto}
    if flow.state == "SF":
        record |= {"duration": round(flow.duration, 6), "orig_bytes": flow.sent - 60}
        record |= {"resp_bytes": flow.received}
    record |= {"conn_state": flow.state, "orig_pkts": _packets(flow, flow.sent)}
    record |= {"resp_pkts": _packets(flow, flow.received), "orig_ip_bytes": flow.sent}
    yield record | {"resp_ip_bytes": flow.received}


def _suricata(flow, number, source_port):
    written = datetime.fromtimestamp(flow.end, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")
    yield {
        "timestamp": written,
        "flow_id": 10**15 + number,
        "event_type": "flow",
        "src_ip": flow.source,
        "src_port": source_port,
        "dest_ip": flow.target,
        "dest_port": flow.port,
        "proto": flow.proto.upper(),
        "flow": {
            "pkts_toserver": _packets(flow, flow.sent),
            "pkts_toclient": _packets(flow, flow.received),
            "bytes_toserver": flow.sent,
            "bytes_toclient": flow.received,
            "age": int(flow.duration),
            "state": "new" if flow.state == "S0" else "closed",
        },
    }


def _goflow2(flow, number, source_port):
    """One record for each direction that carried anything."""
    client, server = (flow.source, source_port), (flow.target, flow.port)
    flags = {"SF": (27, 27), "S0": (2, 0), "REJ": (2, 20)}[flow.state]
    ways = (client, server, flow.sent, flags[0]), (server, client, flow.received, flags[1])
    for source, target, size, tcp_flags in ways:
        if size:
            yield {
                "type": "IPFIX",
                "time_received_ns": int(flow.end * 1e9),
                "sequence_num": number,
                "sampling_rate": 0,
                "sampler_address": "10.0.0.1",
                "bytes": size,
                "packets": _packets(flow, size),
                "src_addr": source[0],
                "dst_addr": target[0],
                "etype": "IPv4",
                "proto": flow.proto.upper(),
                "src_port": source[1],
                "dst_port": target[1],
                "tcp_flags": tcp_flags if flow.proto == "tcp" else 0,
            }
