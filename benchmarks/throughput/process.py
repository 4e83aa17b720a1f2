"""A real `streamer run` process, whose CPU time and memory are measured from outside."""

import os
import time
from collections import Counter
from pathlib import Path

import psutil

from streamer.settings import Settings
from tests.support.daemon import Daemon

_WATCH_SECONDS, _IDLE_SHARE = 0.5, 0.05
_STALLED_SECONDS = 120


class Measured(Daemon):
    """It has the default settings but for `flags`, and a group and topics of its own."""

    def __init__(self, brokers: str, topic: str, flags: list[str]) -> None:
        defaults = Settings()
        settings = {
            "kafka.session_timeout": defaults.kafka.session_timeout,
            "daemon.commit_interval": defaults.daemon.commit_interval,
        }
        super().__init__(brokers, topic, *flags, settings=settings)
        self._watched = psutil.Process(self.process.pid)

    def counts(self) -> Counter:
        """Its records and refits so far."""
        counts = Counter()
        for sample in self.samples():
            if sample.name in ("streamer_records_total", "streamer_refits_total"):
                kind, outcome = sample.name.split("_")[1], sample.labels["outcome"]
                if outcome in ("dead_letter", "filtered", "failed") and sample.value:
                    raise RuntimeError(f"the daemon counts {sample.value:g} {kind} as {outcome}")
                counts[kind] += int(sample.value)
        return counts

    def wait_for(self, records: int) -> Counter:
        """Its counts once it has scored `records` and finished the refits that they asked for."""
        counts, moved_at = Counter(), time.monotonic()
        while True:
            self._wait_until_idle()
            before, counts = counts, self.counts()
            if counts["records"] >= records:
                return counts
            if counts != before:
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > _STALLED_SECONDS:
                raise RuntimeError(f"the daemon has stalled at {counts['records']:,} records")

    def cpu_seconds(self) -> float:
        """Of all its threads, which include the refit worker."""
        return sum(self._watched.cpu_times()[:2])

    def resident_bytes(self) -> int:
        return self._watched.memory_info().rss

    def peak_bytes(self) -> int:
        """Its largest resident size so far, which psutil does not give on Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])

    def finish(self) -> float:
        """Stop it cleanly, which stores its state. Return all the CPU seconds that it took."""
        self.process.terminate()
        _, status, usage = os.wait4(self.process.pid, 0)
        if status or self.logs("no last commit"):
            raise RuntimeError("the daemon did not stop cleanly")
        return usage.ru_utime + usage.ru_stime

    def _wait_until_idle(self) -> None:
        """Judged from outside, since a scrape costs the daemon CPU time."""
        before = -1.0
        while (now := self.cpu_seconds()) - before > _IDLE_SHARE * _WATCH_SECONDS:
            before = now
            time.sleep(_WATCH_SECONDS)
