"""Delivery of incidents to Alertmanager: a thread for each instance, so a dead one delays none."""

import ssl
import threading
import time
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

import structlog
import urllib3

from streamer.errors import StreamerError
from streamer.events import Event
from streamer.export.alert_queue import Alert, AlertQueue, time_of
from streamer.export.alerts import encode
from streamer.export.metrics import Metrics
from streamer.export.status import Statuses, open_incidents
from streamer.settings import Settings

log = structlog.get_logger()

_ROUTE = "/api/v2/alerts"
_ALERTS_PER_REQUEST = 128
_TICK = 0.25
"""Seconds between looks at what is due. The incidents of one batch then share a request."""
_TIMEOUT = 10.0
"""Seconds for a request, as in Prometheus."""
_LONGEST_BACKOFF = 10.0
"""Seconds between tries, and so the longest delay once an instance is back."""


class Alertmanager:
    """No method waits for the network, but for `close`. With no URL set, none does anything."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        urls = settings.alertmanager.urls
        self._instances = [_Instance(url.get_secret_value(), settings, metrics) for url in urls]
        self._metrics = metrics
        self._max_age = settings.alertmanager.max_age
        self._warned_of_age = False
        for instance in self._instances:
            instance.start()

    def publish(self, events: Sequence[Event]) -> None:
        """Call with events once they are committed. An old one only goes on with a known alert."""
        if not self._instances:
            return
        now = time.time()
        old = {e.id for e in events if (at := time_of(e)) is not None and now - at > self._max_age}
        self._withhold([event for event in events if event.id in old and event.type == "opened"])
        for instance in self._instances:
            with instance.lock:
                for event in events:
                    if event.id not in old or event.incident in instance.queue:
                        self._metrics.dropped_alerts.inc(instance.queue.publish([event], now))

    def sync(self, statuses: Statuses) -> None:
        """Call with all owned partitions, but for any that is still re-reading committed input."""
        now = time.time()
        incidents = list(open_incidents(statuses, now, self._max_age)) if self._instances else []
        for instance in self._instances:
            with instance.lock:
                wanted = [i for i in incidents if i.current or i.event.incident in instance.queue]
                instance.queue.sync([(i.event, i.start) for i in wanted], now)

    def close(self, timeout: float = 3.0) -> None:
        """Try once more to send what is due. Open incidents stay firing for the next owner."""
        deadline = time.monotonic() + timeout
        for instance in self._instances:
            instance.closing.set()
        for instance in self._instances:
            instance.join(max(0.0, deadline - time.monotonic()))

    def _withhold(self, opened: Sequence[Event]) -> None:
        self._metrics.withheld_alerts.inc(len(opened))
        if opened and not self._warned_of_age:
            self._warned_of_age = True
            log.warning(
                "incidents older than alertmanager.max_age go to Kafka but page nobody; "
                "if these records are new, check their clock and input.time",
                key=opened[0].key,
                record_time=opened[0].time,
            )


class _Refused(Exception):
    """A request failed for a reason that is safe to log."""


class _Instance(threading.Thread):
    def __init__(self, url: str, settings: Settings, metrics: Metrics) -> None:
        super().__init__(name="alertmanager", daemon=True)
        self._settings, own = settings, settings.alertmanager
        self._metrics = metrics
        self.queue = AlertQueue(own.resend_interval, own.min_firing)
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self._warned_of_link = False

        # The credentials leave the URL here, so no error of the HTTP library can repeat them.
        parts = urlsplit(url.strip())
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._url = origin + parts.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE
        self._log = log.bind(alertmanager=origin)
        self._headers = {"Content-Type": "application/json"}
        if parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers |= urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
        try:
            self._authorization()
            trust = ssl.create_default_context(cafile=own.ca_file)
        except _Refused as error:
            raise StreamerError(str(error)) from None
        except OSError as error:
            raise StreamerError(f"cannot use alertmanager.ca_file {own.ca_file}: {error}") from None
        self._http = urllib3.PoolManager(ssl_context=trust, retries=False, timeout=_TIMEOUT)

    def run(self) -> None:
        pause, closing = _TICK, False
        while not closing:
            closing = self.closing.wait(pause)
            try:
                self._send_due()
            except (_Refused, urllib3.exceptions.HTTPError) as error:
                self._metrics.alert_requests.labels("failed").inc()
                if pause == _TICK:
                    self._log.warning("cannot deliver to Alertmanager; retrying", error=str(error))
                pause = min(2 * pause, _LONGEST_BACKOFF)
            else:
                pause = _TICK

    def _send_due(self) -> None:
        now = time.time()
        with self.lock:
            alerts = self.queue.due(now)
        for start in range(0, len(alerts), _ALERTS_PER_REQUEST):
            some = alerts[start : start + _ALERTS_PER_REQUEST]
            self._post(some)
            with self.lock:
                self.queue.sent(some, now)

    def _post(self, alerts: Sequence[Alert], source_links: bool = True) -> None:
        response = self._http.request(
            "POST",
            self._url,
            body=encode(alerts, self._settings, source_links),
            headers=self._headers | self._authorization(),
            redirect=False,
        )
        if response.status == 422 and source_links:
            # One link that Alertmanager cannot parse makes it refuse the whole request.
            if not self._warned_of_link:
                self._warned_of_link = True
                self._log.warning("alertmanager.dashboard_url is refused as a source link")
            self._post(alerts, source_links=False)
        elif response.status in (400, 422):
            # It would refuse them again. With 400 it has kept the valid ones.
            self._metrics.alert_requests.labels("rejected").inc()
            answer = response.data[:300].decode(errors="replace")
            self._log.warning("Alertmanager rejected alerts", answer=answer)
        elif 200 <= response.status < 300:
            self._metrics.alert_requests.labels("ok").inc()
        else:
            raise _Refused(f"HTTP {response.status} {response.reason}")

    def _authorization(self) -> dict[str, str]:
        own = self._settings.alertmanager
        token = own.token.get_secret_value() if own.token else ""
        if file := own.token_file:
            try:
                token = file.read_text("utf-8-sig", "replace")
            except OSError as error:
                raise _Refused(f"cannot read alertmanager.token_file: {error}") from None
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise _Refused("the Alertmanager token must be one line of ASCII")
        return {"Authorization": f"Bearer {token}"} if token else {}
