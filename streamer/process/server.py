"""The read-only HTTP routes, on a thread of their own."""

import errno
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

import structlog

from streamer.errors import StreamerError
from streamer.logs import printable
from streamer.settings.export import HttpSettings

log = structlog.get_logger()

_PATHS = ("/metrics", "/healthz", "/readyz", "/status")


class Response(NamedTuple):
    code: int
    content_type: str
    body: bytes


Route = Callable[[dict[str, str]], Response]
"""It is given the query's parameters."""


def text(code: int, line: str) -> Response:
    return Response(code, "text/plain; charset=utf-8", f"{line}\n".encode())


class Health:
    """Written by the poll loop, read by the HTTP thread.

    Live means that the loop turned recently. An idle topic or a broker outage is still live.
    """

    def __init__(self) -> None:
        self.ready = False
        self.stalled: str | None = None
        """While a partition makes no progress, its topic and the cause."""
        self._turned: float | None = None

    def loop_turned(self) -> None:
        self._turned = time.monotonic()

    def still_for(self) -> float:
        """Seconds since the loop last turned. A start, however slow, is no reason to restart."""
        return 0.0 if self._turned is None else time.monotonic() - self._turned


class Server(ThreadingTCPServer):
    """Listens until it is closed. The probes answer at once, and the rest once `routes` is set."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, settings: HttpSettings) -> None:
        self.health = Health()
        self.routes: Mapping[str, Route] = {}
        self._stall_after = settings.stall_after
        self.address_family = socket.AF_INET6 if ":" in settings.address[0] else socket.AF_INET
        try:
            super().__init__(settings.address, _Handler)
        except OSError as error:
            cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise StreamerError(
                f"cannot listen on {settings.listen}: {cause}. "
                "Give another address with --http HOST:PORT; port 0 takes a free one."
            ) from None
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()
        log.info("serving metrics and health", url=self.url)

    def respond(self, path: str, query: dict[str, str]) -> Response:
        if route := self.routes.get(path):
            return route(query)
        match path:
            case "/healthz" | "/readyz" if (still := self.health.still_for()) > self._stall_after:
                return text(503, f"the poll loop has stood still for {still:.0f} s")
            case "/readyz" if self.health.ready and (stalled := self.health.stalled):
                return text(503, printable(stalled))
            case _ if path == "/healthz" or (path == "/readyz" and self.health.ready):
                return text(200, "ok")
            case _ if path in _PATHS:
                return text(503, "starting or stopping")
        return text(200 if path == "/" else 404, "\n".join(_PATHS))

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
