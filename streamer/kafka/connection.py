"""The options with which either client finds the brokers and proves who it is."""

import logging
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from streamer.errors import StreamerError
from streamer.settings.kafka import KafkaSettings, SecuritySettings

CLIENT_ID = "streamer"


def python_options(settings: KafkaSettings) -> dict[str, Any]:
    """Arguments for any of kafka-python's clients."""
    security = settings.security
    options: dict[str, Any] = {
        "bootstrap_servers": settings.brokers.split(","),
        "client_id": CLIENT_ID,
        "security_protocol": security.protocol,
    }
    if settings.api_version:
        options["api_version"] = tuple(map(int, settings.api_version.split(".")))
    if security.tls:
        options["ssl_context"] = _tls_context(security)
    if security.sasl:
        options["sasl_mechanism"] = security.mechanism
        options["sasl_plain_username"] = security.username
        options["sasl_plain_password"] = _secret(security.password, security.password_file)
    return options


def confluent_options(settings: KafkaSettings) -> dict[str, Any]:
    """Configuration for any of confluent-kafka's clients."""
    require_confluent("the confluent client")
    security = settings.security
    options: dict[str, Any] = {
        "bootstrap.servers": settings.brokers,
        "client.id": CLIENT_ID,
        "security.protocol": security.protocol,
        "logger": logging.getLogger("librdkafka"),
    }
    if security.tls:
        key_file = security.key_file or security.cert_file
        tls = {
            "ssl.ca.location": security.ca_file,
            "ssl.certificate.location": security.cert_file,
            "ssl.key.location": key_file,
            "ssl.key.password": _secret(security.key_password, security.key_password_file),
        }
        options |= {name: str(value) for name, value in tls.items() if value}
    if security.sasl:
        options["sasl.mechanism"] = security.mechanism
        options["sasl.username"] = security.username
        options["sasl.password"] = _secret(security.password, security.password_file)
    return options


def require_confluent(purpose: str) -> None:
    if not find_spec("confluent_kafka"):
        raise StreamerError(f"{purpose} needs confluent-kafka: install the extra `fast`")


def _secret(value: SecretStr | None, file: Path | None) -> str | None:
    if file is None:
        return value.get_secret_value() if value else None
    try:
        return file.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise StreamerError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StreamerError(f"{file} is not UTF-8 text") from None


def _tls_context(security: SecuritySettings) -> ssl.SSLContext:
    """Built here, since the client would only log a bad file, at every attempt to connect."""
    for file in filter(None, (security.ca_file, security.cert_file, security.key_file)):
        try:
            file.open("rb").close()
        except OSError as error:
            raise StreamerError(f"cannot read {file}: {error.strerror}") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if security.ca_file:
            context.load_verify_locations(security.ca_file)
        else:
            context.load_default_certs()
    except ssl.SSLError:
        raise StreamerError(f"{security.ca_file} holds no PEM certificate") from None
    if security.cert_file:
        # With no password at all, OpenSSL would ask for one on the terminal.
        password = _secret(security.key_password, security.key_password_file) or ""
        try:
            context.load_cert_chain(security.cert_file, security.key_file, password)
        except ssl.SSLError:
            raise StreamerError(
                f"cannot use the client certificate {security.cert_file}: it must be PEM, with its "
                "own private key in kafka.security.key_file, and key_password if that is encrypted"
            ) from None
    return context
