"""Prometheus and Alertmanager on loopback, and a webhook that records notifications."""

import contextlib
import json
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.broker import free_port
from tests.support.daemon import eventually
from tests.support.tools import require


def get(url, method="GET"):
    """The status and the text of the answer, whatever the status."""
    try:
        answer = urllib.request.urlopen(urllib.request.Request(url, method=method), timeout=10)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.status, answer.read().decode()


@contextlib.contextmanager
def receiver(answer=lambda: 200, tls=None):
    """Yields its URL, and the list of (path, headers, JSON body) that have been posted to it."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append((self.path, self.headers, body))
            self.send_response(answer())
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()


@contextlib.contextmanager
def _running(program, folder, config, *flags):
    folder.mkdir()
    (folder / "config.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program, "--config.file=config.yml", f"--web.listen-address={address}", *flags]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def ready():
        assert process.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(OSError):
            return get(f"http://{address}/-/ready")[0] == 200

    try:
        eventually(ready)
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def prometheus(folder, target, rule_files=(), alertmanager=None):
    """Scrapes the URL `target` as the job `streamer`. Yields a function that reads its API."""
    program = require("prometheus", "Debian's prometheus")
    job = {"job_name": "streamer", "static_configs": [{"targets": [target.partition("//")[2]]}]}
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(file) for file in rule_files],
        "scrape_configs": [job],
    }
    if alertmanager:
        instances = [{"static_configs": [{"targets": [alertmanager.partition("//")[2]]}]}]
        config["alerting"] = {"alertmanagers": instances}
    with _running(program, folder / "prometheus", config, "--storage.tsdb.path=data") as url:

        def api(route, **parameters):
            status, text = get(f"{url}/api/v1/{route}?{urllib.parse.urlencode(parameters)}")
            assert status == 200, (parameters, text)
            return json.loads(text)["data"]

        yield api


class Alerts:
    """What an Alertmanager shows, and what it has told its receiver."""

    def __init__(self, url, posts):
        self.url, self._posts = url, posts

    def firing(self):
        return json.loads(get(f"{self.url}/api/v2/alerts")[1])

    def notifications(self):
        return [body for _, _, body in self._posts]

    def notified(self):
        return [alert for body in self.notifications() for alert in body["alerts"]]

    def history(self, incident):
        return [a["status"] for a in self.notified() if a["labels"]["incident"] == incident]


@contextlib.contextmanager
def alertmanager(folder, route=None):
    """A single instance. Without `route`, each incident has a group that waits for 200 ms."""
    program = require("prometheus-alertmanager", "Debian's prometheus-alertmanager")
    with receiver() as (webhook, posts):
        timing = {"group_wait": "200ms", "group_interval": "200ms"}
        config = {
            "route": route or {"receiver": "default", "group_by": ["incident"], **timing},
            "receivers": [
                {"name": "default", "webhook_configs": [{"url": webhook}]},
                {"name": "nobody"},
            ],
        }
        flags = "--storage.path=data", "--cluster.listen-address="
        with _running(program, folder / "alertmanager", config, *flags) as url:
            yield Alerts(url, posts)
