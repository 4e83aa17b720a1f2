"""A real `streamer run` process, watched from outside."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.throughput.load import unique

_WATCH_SECONDS, _IDLE_SHARE = 0.5, 0.1


class Daemon:
    """It has the default settings but for `flags`, and a group and topics of its own."""

    def __init__(self, brokers: str, topic: str, flags: list[str]) -> None:
        self.group = unique()
        self.alerts = f"{self.group}.alerts"
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        where = ["--brokers", brokers, "--topic", topic, "--group", self.group]
        where += ["--alerts-topic", self.alerts, "--http", "127.0.0.1:0"]
        command = [sys.executable, "-m", "streamer", "run", *where, *flags]
        self._process = subprocess.Popen(command, stderr=self._log)
        self.pid = self._process.pid
        self._url = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._log.close()

    def counts(self) -> Counter:
        """Its records and refits so far."""
        while not self._url:
            log = self._require_alive()
            self._url = (found := re.search(r'"url": "([^"]+)"', log)) and found[1]
            time.sleep(0.05)
        self._require_alive()
        with urllib.request.urlopen(f"{self._url}/metrics", timeout=60) as response:
            lines = re.findall(
                r"^streamer_(?:records|refits)_total.*\n", response.read().decode(), re.M
            )
        counts = Counter()
        for family in text_string_to_metric_families("".join(lines)):
            for sample in family.samples:
                kind, outcome = sample.name.split("_")[1], sample.labels["outcome"]
                if outcome in ("dead_letter", "filtered", "failed") and sample.value:
                    raise RuntimeError(f"the daemon counts {sample.value:g} {kind} as {outcome}")
                counts[kind] += int(sample.value)
        return counts

    def wait_for(self, records: int) -> Counter:
        """Its counts once it has scored `records` and finished the refits that they asked for."""
        counts, deadline = Counter(), time.monotonic() + 120
        while True:
            self._wait_until_idle()
            before, counts = counts, self.counts()
            if counts["records"] >= records:
                return counts
            if counts != before:
                deadline = time.monotonic() + 120
            elif time.monotonic() > deadline:
                raise RuntimeError(f"the daemon has stalled at {counts['records']:,} records")

    def cpu_seconds(self) -> float:
        """Of all its threads, which include the refit workers."""
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def resident_bytes(self) -> int:
        return psutil.Process(self.pid).memory_info().rss

    def stop(self) -> float:
        """Stop it cleanly, which stores its state. Return all the CPU seconds that it took."""
        self._process.terminate()
        _, status, usage = os.wait4(self.pid, 0)
        if status:
            raise RuntimeError(f"the daemon failed to stop:\n{Path(self._log.name).read_text()}")
        return usage.ru_utime + usage.ru_stime

    def _wait_until_idle(self) -> None:
        """Judged from outside, since a scrape costs the daemon CPU time."""
        before = -1.0
        while (now := self.cpu_seconds()) - before > _IDLE_SHARE * _WATCH_SECONDS:
            before = now
            time.sleep(_WATCH_SECONDS)

    def _require_alive(self) -> str:
        log = Path(self._log.name).read_text()
        if self._process.poll() is not None:
            raise RuntimeError(f"the daemon has ended:\n{log[-3000:]}")
        return log
