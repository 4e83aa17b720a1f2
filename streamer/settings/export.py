"""Settings of what the daemon shows to other programs: HTTP routes, metrics and Alertmanager."""

import re
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from streamer.settings.section import Duration, Section

_LISTEN = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s]+)):(?P<port>[0-9]{1,5})")
_LABEL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_OWN_LABELS = ("group", "topic", "partition", "key", "incident")
PLACEHOLDER = re.compile(r"\{(\w*)\}")
"""In `dashboard_url`."""


def _address(listen: str) -> tuple[str, int]:
    match = _LISTEN.fullmatch(listen.strip())
    if not match or int(match["port"]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:9780 or 0.0.0.0:9780")
    return match["v6"] or match["host"], int(match["port"])


class HttpSettings(Section):
    """The routes /metrics, /healthz, /readyz and /status."""

    listen: str = "127.0.0.1:9780"
    """HOST:PORT to listen on. Port 0 takes a free port, which is logged."""
    stall_after: Duration = 120.0
    """How long the poll loop may stand still before /healthz fails."""

    @field_validator("listen")
    @classmethod
    def _is_address(cls, listen: str) -> str:
        _address(listen)
        return listen

    @property
    def address(self) -> tuple[str, int]:
        return _address(self.listen)


class MetricsSettings(Section):
    """The bound on series that carry a key or a feature's name."""

    streams: int = Field(50, ge=0, le=10_000)
    """Streams with series of their own, per replica: open incidents first, then the busiest."""
    keys: tuple[str, ...] = ()
    """Keys that come before the busiest among those streams; `*` matches any text."""
    features: int = Field(16, ge=0, le=1000)
    """Features of each of those streams whose observed and expected values are exported."""

    @field_validator("keys", mode="before")
    @classmethod
    def _one_or_many(cls, keys: object) -> object:
        return [keys] if isinstance(keys, str) else keys


class AlertmanagerSettings(Section):
    """Delivery of incidents to Prometheus Alertmanager."""

    urls: tuple[SecretStr, ...] = ()
    """Every instance, such as http://alertmanager:9093. With none, nothing is sent."""
    token: SecretStr | None = None
    """A bearer token. For basic authentication, put USER:PASSWORD@ in the URL."""
    token_file: Path | None = None
    """A file that holds the token, read again for each request."""
    ca_file: Path | None = None
    """Certificates to trust for https, in place of the system's."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels for every alert. They may replace `alertname` and `severity`."""
    resend_interval: Duration = 60.0
    """How often an open incident is sent again. An alert expires after four intervals."""
    min_firing: Duration = 60.0
    """The least time that an alert fires. Keep it above Alertmanager's `group_wait`."""
    max_age: Duration = 86400.0
    """Incidents in records older than this go to Kafka, but page nobody."""
    dashboard_url: str | None = None
    """A link for each alert. `{key}`, `{group}`, `{topic}`, `{partition}`, `{incident}` and
    `{from}`, an hour before the incident in milliseconds, are filled in."""

    @field_validator("urls", mode="before")
    @classmethod
    def _split(cls, urls: object) -> object:
        return [url for url in urls.split(",") if url.strip()] if isinstance(urls, str) else urls

    @field_validator("urls")
    @classmethod
    def _are_urls(cls, urls: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if not all(_is_url(url.get_secret_value().strip()) for url in urls):
            raise ValueError(
                "expected http[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX], "
                "with any of / ? # [ ] , in the password percent-encoded"
            )
        return urls

    @field_validator("labels")
    @classmethod
    def _are_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        for name in labels:
            if not _LABEL.fullmatch(name):
                raise ValueError(f"{name!r} is not a label name: use letters, digits and _")
            if name in _OWN_LABELS:
                raise ValueError(f"{name!r} identifies the incident and cannot be replaced")
        return labels

    @field_validator("dashboard_url")
    @classmethod
    def _is_template(cls, template: str | None) -> str | None:
        if template is None:
            return None
        if not re.fullmatch(r"https?://[^/?#@\s]+(?:[/?#]\S*)?", template):
            raise ValueError("expected http[s]://HOST/..., with no space and no password")
        known = (*_OWN_LABELS, "from")
        for name in PLACEHOLDER.findall(template):
            if name not in known:
                raise ValueError(f"{{{name}}} is not filled in: use {', '.join(known)}")
        return template

    @model_validator(mode="after")
    def _one_token(self) -> Self:
        if self.token and self.token_file:
            raise ValueError("give token or token_file, not both")
        return self


def _is_url(url: str) -> bool:
    """An @ past the host means a password cut short, part of which would pass for the host."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    return (
        parts.scheme in ("http", "https")
        and bool(parts.hostname)
        and port != 0
        and not parts.query
        and "@" not in parts.path + parts.fragment
    )
