"""The two read routes of a Confluent-compatible schema registry, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Registry:
    """Set `failure` to an HTTP status, or to "drop" to close connections without an answer."""

    def __init__(self):
        self.failure = None
        self.requests = []
        self._routes = {}
        self._deleted = set()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.requests.append((self.path, self.headers["Authorization"]))
                if registry.failure == "drop":
                    return
                status, body = registry._answer(*self.path.partition("?")[::2])
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema_id, schema, subject="readings", **more):
        body = {"schema": json.dumps(schema), **more}
        self._routes[f"/schemas/ids/{schema_id}"] = body
        version = {"subject": subject, "version": 1, "id": schema_id}
        self._routes[f"/subjects/{subject}/versions/1"] = body | version

    def soft_delete(self, subject):
        self._deleted.add(f"/subjects/{subject}/versions/1")

    def _answer(self, path, query):
        if self.failure:
            return self.failure, {"error_code": self.failure, "message": "failing"}
        hidden = path in self._deleted and "deleted=true" not in query.lower()
        if path in self._routes and not hidden:
            return 200, self._routes[path]
        if path.startswith("/subjects/"):
            return 404, {"error_code": 40401, "message": "Subject not found"}
        return 404, {"error_code": 40403, "message": "Schema not found"}
