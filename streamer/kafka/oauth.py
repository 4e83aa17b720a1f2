"""Access tokens for kafka-python, by OAuth 2.0's client credentials grant (RFC 6749, 4.4).

confluent-kafka asks for its own.
"""

import threading
import time
from base64 import b64encode

import msgspec
import urllib3
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamer.errors import StreamerError
from streamer.settings.kafka import SecuritySettings

_TIMEOUT = 5.0
"""Seconds for the token server's answer. A client's connections all wait for it."""
_RENEW_AT = 0.5
"""The share of a token's life after which a new one is asked for."""
_RETRY_AFTER = 2.0
"""Seconds after a failure in which the token server is left alone."""
_ANSWER_BYTES = 1 << 20


class _Granted(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0


class _Refused(msgspec.Struct):
    error: str


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """One token at a time, for all clients of the process."""

    def __init__(self, security: SecuritySettings, secret: str) -> None:
        self._security, self._secret = security, secret
        self._lock = threading.Lock()
        self._token = self._failure = ""
        self._renew_at = self._expires_at = 0.0

    def token(self) -> str:
        """While the token server is away, the last token serves until it expires."""
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    granted = self._request()
                except StreamerError as error:
                    self._failure, self._renew_at = str(error), time.monotonic() + _RETRY_AFTER
                else:
                    self._token, self._expires_at = granted.access_token, now + granted.expires_in
                    self._renew_at = now + _RENEW_AT * granted.expires_in
                    return self._token
            if now >= self._expires_at:
                raise StreamerError(self._failure)
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._security.extensions

    def _request(self) -> _Granted:
        security = self._security
        server = f"the token server at {security.token_url}"
        login = b64encode(f"{security.username}:{self._secret}".encode()).decode()
        form = {"grant_type": "client_credentials"}
        if security.scope:
            form["scope"] = security.scope
        authority = str(security.token_ca_file) if security.token_ca_file else None
        try:
            with urllib3.PoolManager(ca_certs=authority, timeout=_TIMEOUT, retries=False) as http:
                response = http.request(
                    "POST",
                    security.token_url or "",
                    fields=form,
                    headers={"Authorization": f"Basic {login}"},
                    encode_multipart=False,
                    preload_content=False,
                )
                body = response.read(_ANSWER_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise StreamerError(f"cannot reach {server}: {error.__cause__ or error}") from None
        try:
            if response.status == 200:
                return msgspec.json.decode(body, type=_Granted, strict=False)
            reason = msgspec.json.decode(body, type=_Refused).error[:80]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise StreamerError(
                f"{server} gave no token (HTTP {response.status}): check kafka.security.token_url"
            ) from None
        reason = reason.replace(self._secret, "...") if self._secret else reason
        raise StreamerError(f"{server} refused client {security.username!r}: {reason}")


_providers: dict[tuple[str, str], Tokens] = {}


def token_provider(security: SecuritySettings, secret: str) -> Tokens:
    """Raises at once if there is no token to be had. A client would only log that."""
    tokens = _providers.setdefault((security.model_dump_json(), secret), Tokens(security, secret))
    tokens.token()
    return tokens
