"""Apache Kafka on loopback, run from its Maven Central jars.

`python -m tests.support.broker` runs one node on 127.0.0.1:9092 until Ctrl-C.
"""

import base64
import fcntl
import hashlib
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import click

from tests.support.credentials import Credentials

HOST = "127.0.0.1"
POM = Path(__file__).with_name("broker-pom.xml")
POLICY = Path(__file__).with_name("SegmentPolicy.java")
CACHE = Path(__file__).parents[2] / ".kafka"
JARS = CACHE / hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
QUICK_JVM = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
NEEDS = {"java": "Java 17 or later", "mvn": "Maven"}


def needed_programs():
    """The programs that a broker needs now: Maven only until the jars are cached."""
    return {name: what for name, what in NEEDS.items() if name == "java" or not JARS.exists()}


def fetch():
    """Download the jars once, even when several processes ask at the same time."""
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not JARS.exists():
            partial = CACHE / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
            command = ["mvn", "-q", "-B", "-f", POM, *goal, f"-DoutputDirectory={partial}"]
            subprocess.run(command, check=True)
            partial.rename(JARS)


def free_port():
    """A port below the ephemeral range, which no outgoing connection takes while a node is down."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind((HOST, random.SystemRandom().randrange(12000, 32000)))
            except OSError:
                continue
            return probe.getsockname()[1]


class Cluster:
    """Nodes 0, 1, ..., each a broker and a controller. Use it in a `with` statement.

    With `secure`, each node also has a SASL_SSL and a mutual-TLS listener, whose users can do
    nothing until granted an ACL. The plain listener at `address` is always allowed everything.
    """

    def __init__(self, nodes=1, *, secure=False, port=None, properties=None, host=HOST):
        self._host = host
        self.folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self.credentials = Credentials(self.folder) if secure else None
        listeners = ["PLAINTEXT", "CONTROLLER", *(["SASL_SSL", "SSL"] if secure else [])]
        self._ports = [{name: free_port() for name in listeners} for _ in range(nodes)]
        if port:
            self._ports[0]["PLAINTEXT"] = port
        self._properties = properties or {}
        self._id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._processes = {}

    @property
    def address(self):
        return self.listener("PLAINTEXT")

    def listener(self, protocol):
        return ",".join(f"{self._host}:{ports[protocol]}" for ports in self._ports)

    def start(self, node=None):
        """Start one node, or all, and wait until they serve."""
        fetch()
        if POLICY.stem in self._properties.values():
            compiler = _java("com.sun.tools.javac.Main", "-d", self.folder, POLICY)
            subprocess.run(compiler, check=True)
        nodes = self._chosen(node)
        allowed = self.credentials.java_options() if self.credentials else []
        for n in nodes:
            config = self.folder / f"{n}.properties"
            if not config.exists():
                config.write_text("".join(f"{k}={v}\n" for k, v in self._config(n).items()))
                users = self.credentials.format_arguments() if self.credentials else []
                tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={self._id}"]
                command = _java(*tool, "-c", config, *users)
                formatted = subprocess.run(command, capture_output=True, cwd=self.folder)
                assert not formatted.returncode, formatted.stderr[-3000:]
            with self._log(n).open("w") as log:
                self._processes[n] = subprocess.Popen(
                    _java(*allowed, "kafka.Kafka", config), stdout=log, stderr=log, cwd=self.folder
                )
        for n in nodes:
            self._wait_until_started(n)

    def stop(self, node=None):
        """Shut down in order, as for an upgrade."""
        self._end(node, signal.SIGTERM)

    def kill(self, node=None):
        """End at once, as in a power cut."""
        self._end(node, signal.SIGKILL)

    def restart(self, node=None):
        self.stop(node)
        self.start(node)

    def wait(self):
        for process in self._processes.values():
            process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def _chosen(self, node):
        return range(len(self._ports)) if node is None else [node]

    def _log(self, node):
        return self.folder / f"{node}.log"

    def _end(self, node, how):
        for n in self._chosen(node):
            if process := self._processes.pop(n, None):
                process.send_signal(how)
                try:
                    process.wait(30)
                except subprocess.TimeoutExpired:  # the last of a quorum waits for the others
                    process.kill()
                    process.wait()

    def _wait_until_started(self, node):
        deadline = time.monotonic() + 180
        while "Kafka Server started" not in (log := self._log(node).read_text()):
            if self._processes[node].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{log[-3000:]}")
            time.sleep(0.1)

    def _config(self, node):
        copies = len(self._ports)
        host = self._host
        listeners = ",".join(f"{name}://{host}:{port}" for name, port in self._ports[node].items())
        voters = (f"{n}@{host}:{ports['CONTROLLER']}" for n, ports in enumerate(self._ports))
        return {
            "node.id": node,
            "process.roles": "broker,controller",
            "log.dirs": self.folder / f"{node}.data",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL"
            ),
            "default.replication.factor": copies,
            "min.insync.replicas": min(copies, 2),
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": min(copies, 2),
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            # See "A hanging transaction" in docs/guarantees.md.
            "controlled.shutdown.enable": str(copies > 1).lower(),
            "num.network.threads": 2,
            "num.io.threads": 2,
            **(self.credentials.broker_properties() if self.credentials else {}),
            **self._properties,
        }


def _java(*arguments):
    return ["java", *QUICK_JVM, "-cp", f"{JARS}/*:.", *arguments]


@click.command()
@click.option("--fetch", "fetch_only", is_flag=True, help="Only download the jars.")
@click.option("--port", default=9092, show_default=True)
def main(fetch_only, port):
    """Run Apache Kafka on loopback until Ctrl-C. Its data goes when it stops."""
    for program, what in needed_programs().items():
        if not shutil.which(program):
            raise click.ClickException(f"{program} not found: install {what}")
    fetch()
    if fetch_only:
        return
    with socket.socket() as probe:
        if probe.connect_ex((HOST, port)) == 0:
            raise click.ClickException(f"{HOST}:{port} is in use: stop its user, or give --port")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Cluster(port=port) as cluster:
            click.echo(f"Apache Kafka is listening on {cluster.address}. Ctrl-C stops it.")
            cluster.wait()
            raise click.ClickException("Kafka stopped by itself")
    except KeyboardInterrupt:
        click.echo("Kafka has stopped.")


if __name__ == "__main__":
    main()
