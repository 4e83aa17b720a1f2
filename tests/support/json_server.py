"""An HTTP server on loopback that answers in JSON."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class JsonServer:
    """Serves inside `with`. `answer(request)` gives a status and a body, or None to hang up."""

    def __init__(self, method, answer, path=""):
        def handle(request):
            if answered := answer(request):
                request.send_response(answered[0])
                request.send_header("Content-Type", "application/json")
                request.end_headers()
                request.wfile.write(json.dumps(answered[1]).encode())

        methods = {f"do_{method}": handle, "log_message": lambda *_: None}
        handler = type("Handler", (BaseHTTPRequestHandler,), methods)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
