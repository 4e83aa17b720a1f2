"""The read-only HTTP routes, on a thread of their own."""

import errno
import socket
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl

import structlog
from prometheus_client import generate_latest

from streamer.errors import StreamerError
from streamer.export.health import Health
from streamer.export.metrics import Metrics
from streamer.export.status import STATES, Inspector, Statuses, document
from streamer.logs import printable
from streamer.settings.export import HttpSettings

log = structlog.get_logger()

_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"


def serve(
    settings: HttpSettings,
    metrics: Metrics,
    health: Health,
    status: Callable[[], Statuses],
    inspector: Inspector = lambda _: {},
) -> "Server":
    """Listen until the returned server is closed. Both functions are called on other threads."""

    def respond(path: str, query: dict[str, str]) -> tuple[int, str, bytes]:
        match path:
            case "/metrics":
                return 200, _METRICS, generate_latest(metrics.registry)
            case "/healthz" | "/readyz" if (still := health.still_for()) > settings.stall_after:
                return 503, _TEXT, f"the poll loop has stood still for {still:.0f} s\n".encode()
            case "/readyz" if not health.ready:
                return 503, _TEXT, b"starting or stopping\n"
            case "/readyz" if stalled := health.stalled:
                return 503, _TEXT, f"{printable(stalled)}\n".encode()
            case "/healthz" | "/readyz":
                return 200, _TEXT, b"ok\n"
            case "/status":
                if query.keys() - {"key", "state"} or query.get("state") not in (None, *STATES):
                    return 400, _TEXT, f"filter by key=KEY or state={'|'.join(STATES)}\n".encode()
                return 200, "application/json", document(status(), inspector, **query)
        return 200 if path == "/" else 404, _TEXT, b"/metrics\n/healthz\n/readyz\n/status\n"

    try:
        server = Server(settings.address, respond)
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise StreamerError(
            f"cannot listen on {settings.listen}: {cause}. "
            "Give another address with --http HOST:PORT; port 0 takes a free one."
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
    log.info("serving metrics and health", url=server.url)
    return server


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self,
        address: tuple[str, int],
        respond: Callable[[str, dict[str, str]], tuple[int, str, bytes]],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.respond = respond
        super().__init__(address, _Handler)

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            log.exception("an HTTP request failed")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        filters = dict(parse_qsl(query, keep_blank_values=True))
        code, content_type, body = self.server.respond(path, filters)
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Probes and scrapes would fill the log."""
