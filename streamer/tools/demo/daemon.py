"""The demo's daemon: `streamer run` in a process of its own."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from streamer.errors import StreamerError

_START_SECONDS = 90
_STOP_SECONDS = 20
_STARTED_AT = re.compile(r'"url": "(http://[^"]+)".*"event": "started"', re.DOTALL)
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Daemon:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log
        self.url = ""

    def wait_until_consuming(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not (self.url and self.status()["partitions"]):
            self._require_alive()
            if time.monotonic() > deadline:
                raise StreamerError(f"the daemon got no partition: {self._last_log_line()}")
            if logged := _STARTED_AT.search(self._log.read_text()):
                self.url = logged[1]
            time.sleep(0.1)

    def status(self) -> dict[str, Any]:
        return msgspec.json.decode(self._get("status"), type=dict)

    def finished(self) -> int:
        """Records whose batch is done. The status also counts those of a batch under way."""
        families = text_string_to_metric_families(self._get("metrics").decode())
        samples = (sample for family in families for sample in family.samples)
        return int(sum(one.value for one in samples if one.name == "streamer_records_total"))

    def _get(self, route: str) -> bytes:
        try:
            with _WITHOUT_PROXY.open(f"{self.url}/{route}", timeout=30) as response:
                return bytes(response.read())
        except OSError as error:
            self.stop()
            raise StreamerError(f"the daemon has stopped: {self._last_log_line()}") from error

    def stop(self) -> None:
        """It commits what it has before it ends."""
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _require_alive(self) -> None:
        if self._process.poll() is not None:
            raise StreamerError(f"the daemon has stopped: {self._last_log_line()}")

    def _last_log_line(self) -> str:
        return self._log.read_text().strip().rpartition("\n")[2].removeprefix("Error: ")


@contextmanager
def running(settings: Mapping[str, str]) -> Iterator[Daemon]:
    """`settings` replace the user's own STREAMER_* variables."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("STREAMER_")}
    with tempfile.NamedTemporaryFile(prefix="streamer-demo-") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamer", "run", "--http", "127.0.0.1:0"],
            env=inherited | dict(settings),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        daemon = Daemon(process, Path(log.name))
        try:
            yield daemon
        finally:
            daemon.stop()
