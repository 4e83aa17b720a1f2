"""The measurements. Each is made when a table first asks for it."""

import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from uv import find_uv_bin

from benchmarks.throughput import delay
from benchmarks.throughput.load import Load, new_producer, send, transaction
from benchmarks.throughput.process import Measured

QUIX = "quixstreams==3.28.1"
QUIX_HOME = Path(__file__).parents[2] / "build" / "quix"
PAST_WARM_UP = 600
"""Records of each key that pass before the clock starts, or a tenth of all if that is more."""
RECORDS_PER_KEY = 1200
ROUNDS = 5


@dataclass(frozen=True)
class Result:
    records: int
    cpu_seconds: float
    refits: int | None = None
    resident_bytes: int | None = None

    @property
    def rate(self) -> float:
        return self.records / self.cpu_seconds


class Bench:
    def __init__(self, broker, scale: float) -> None:
        self._broker, self._scale = broker, scale
        self._topics: dict[Load, str] = {}
        self._producer = new_producer(broker.address)
        self._results = {}
        self.keys = 1000 if scale >= 1 else 100

        single, tenth = Load(self._scaled(1_000_000)), Load(self._scaled(100_000))
        packed = Load(self._scaled(3_000_000), packed=True)
        keyed = Load(self.keys * RECORDS_PER_KEY, keys=self.keys)
        fewer_keys = Load(keyed.records // 10, keys=self.keys // 10)
        python, confluent = "kafka-python", "confluent"
        self.cases = {
            "bare-python": (self._peer, "bare_python", single, single.records // 2),
            "bare-confluent": (self._peer, "bare_confluent", single, single.records),
            "river": (self._peer, "river", single, tenth.records),
            "quix": (self._peer, "quix", single, tenth.records),
            "json-python": (self._daemon, single, python),
            "json-confluent": (self._daemon, single, confluent),
            "autocorrelated": (self._daemon, replace(single, autocorrelation=0.9), confluent),
            "packed-python": (self._daemon, packed, python),
            "packed-confluent": (self._daemon, packed, confluent),
            "many-keys": (self._daemon, keyed, python),
            "tenth-of-keys": (self._daemon, fewer_keys, python),
            "tenth-of-records": (self._daemon, tenth, python),
            "ten-times-features": (self._daemon, replace(tenth, features=320), python),
            "delay": (delay.measure, broker, python, max(3, 60 * scale)),
        }

    def __getitem__(self, name: str):
        if name not in self._results:
            self._results[name] = self._measure(name)
        return self._results[name]

    def in_turns(self, names: Collection[str]) -> None:
        """A shared machine changes speed, so these cases take turns and each keeps its median."""
        count = ROUNDS if self._scale >= 1 else 1
        rounds = [{name: self._measure(name) for name in names} for _ in range(count)]
        for name in names:
            results = sorted((each[name] for each in rounds), key=lambda result: result.rate)
            self._results[name] = results[count // 2]

    def _measure(self, name: str):
        print(f"measuring {name}", file=sys.stderr)
        measure, *arguments = self.cases[name]
        return measure(*arguments)

    def _scaled(self, records: int) -> int:
        return max(5, round(records * self._scale / 1000)) * 1000

    def _topic(self, load: Load) -> str:
        if load not in self._topics:
            self._topics[load] = topic = self._broker.topic()
            self._broker.topic(name=f"{topic}.peers")
            send(self._producer, topic, load.messages())
        return self._topics[load]

    def _peer(self, name: str, load: Load, count: int) -> Result:
        command = peer_command(name, self._broker.address, self._topic(load), count)
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout
        records, cpu_seconds = output.split()[-2:]
        return Result(int(records), float(cpu_seconds))

    def _daemon(self, load: Load, client: str) -> Result:
        """From the end of the warm-up to the end of the process, its last checkpoint included.

        The timed records wait in an open transaction, so that none is fetched before the clock
        starts and all then arrive as one backlog.
        """
        topic, messages = self._broker.topic(), load.messages()
        untimed = max(load.keys * PAST_WARM_UP, load.records // 10) // load.records_per_message
        send(self._producer, topic, islice(messages, untimed))
        with Measured(self._broker.address, topic, ["--client", client, *load.flags()]) as daemon:
            first = daemon.wait_for(untimed * load.records_per_message)
            with transaction(self._broker.address) as producer:
                send(producer, topic, messages)
                start = daemon.cpu_seconds()
            last = daemon.wait_for(load.records)
            resident = daemon.resident_bytes()
            cpu_seconds = daemon.finish() - start
        with self._broker.admin() as admin:
            admin.delete_topics([topic])
        records, refits = (last[name] - first[name] for name in ("records", "refits"))
        return Result(records, cpu_seconds, refits, resident)


def peer_command(name: str, brokers: str, topic: str, count: int, keys: int = 0) -> list:
    python = _quix_python() if name == "quix" else sys.executable
    script = Path(__file__).with_name("peers.py")
    return [python, "-P", script, name, brokers, topic, str(count), str(keys)]


def _quix_python() -> Path:
    """Quix Streams pins older versions of confluent-kafka and pydantic than the daemon may use."""
    python, uv = QUIX_HOME / "bin" / "python", find_uv_bin()
    if not python.exists():
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, QUIX_HOME], check=True)
    river = f"river=={version('river')}"
    subprocess.run([uv, "pip", "install", "-q", "--python", python, QUIX, river], check=True)
    return python
