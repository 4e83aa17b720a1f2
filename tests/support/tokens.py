"""An OIDC token endpoint on loopback that grants signed tokens for client credentials."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

AUDIENCE, ISSUER = "kafka", "test-issuer"


def key_set(key):
    """The public half of an RSA key, as a broker wants it."""
    numbers = key.public_key().public_numbers()
    parts = {"n": _encoded(numbers.n.to_bytes(256)), "e": _encoded(numbers.e.to_bytes(3))}
    return json.dumps({"keys": [{"kty": "RSA", "kid": "only", "alg": "RS256", **parts}]})


class TokenServer:
    """It knows the user "detector" with `secret`. A token lasts `lifetime` seconds."""

    def __init__(self, key, secret, lifetime=600):
        self.granted, self.forms = [], []
        login = "Basic " + base64.b64encode(f"detector:{secret}".encode()).decode()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = self.rfile.read(int(self.headers["Content-Length"])).decode()
                server.forms.append(parse_qs(form))
                status, body = 401, {"error": "invalid_client"}
                if self.headers["Authorization"] == login:
                    server.granted.append(token := _token(key, lifetime))
                    status, body = 200, {"access_token": token, "expires_in": lifetime}
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _token(key, lifetime):
    now = int(time.time())
    claims = {"sub": "detector", "aud": AUDIENCE, "iss": ISSUER, "iat": now, "exp": now + lifetime}
    parts = {"alg": "RS256", "kid": "only"}, claims
    signed = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{_encoded(key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


def _encoded(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")
