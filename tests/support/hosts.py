"""Test hosts in network namespaces of their own, joined only to a hub. They need root."""

import ctypes
import os
import subprocess
import uuid
from pathlib import Path

HUB = "192.0.2.1"
"""From the range that is kept for examples. It exists only inside these namespaces."""
_NAMESPACES = Path("/run/netns")
_CLONE_NEWNET = 0x40000000


def current_namespace():
    """The path of the caller's namespace once `Hosts` has been used, and before that None."""
    return f"/proc/{os.getpid()}/ns/net" if Hosts.used else None


def enter(namespace):
    """Move this thread, and all that it starts from now on, to the namespace at this path."""
    with open(namespace) as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")


class Hosts:
    """Inside `with`, the caller runs on the hub. Hosts 0, 1, ... each have a link to it."""

    used = False

    def __init__(self, count):
        self._hub = f"streamer-{uuid.uuid4().hex[:8]}"
        self._names = [f"{self._hub}-{number}" for number in range(count)]

    def namespace(self, host):
        return str(_NAMESPACES / self._names[host])

    def cut(self, host, answers_only=False):
        """Drop the host's packets without a word: all, or only those from the hub."""
        _ip(self._hub, f"route add blackhole {_address(host)}")
        if not answers_only:
            _ip(self._hub, f"link set host{host} down")

    def mend(self, host):
        _ip(self._hub, f"route delete blackhole {_address(host)}")
        self._connect(host)

    def __enter__(self):
        self._home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        for name in (self._hub, *self._names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            _ip(name, "link set lo up")
        _ip(self._hub, f"address add {HUB}/32 dev lo")
        for host, name in enumerate(self._names):
            _ip(self._hub, f"link add name host{host} type veth peer name hub netns {name}")
            _ip(name, f"address add {_address(host)}/24 dev hub")
            _ip(name, "link set hub up")
            self._connect(host)
        enter(_NAMESPACES / self._hub)
        Hosts.used = True
        return self

    def __exit__(self, *_):
        enter(f"/proc/self/fd/{self._home}")
        os.close(self._home)
        for name in (self._hub, *self._names):
            subprocess.run(["ip", "netns", "delete", name], check=True)

    def _connect(self, host):
        _ip(self._hub, f"link set host{host} up")
        _ip(self._hub, f"route replace {_address(host)} dev host{host} src {HUB} metric 100")


def _address(host):
    return f"192.0.2.{10 + host}"


def _ip(namespace, command):
    subprocess.run(["ip", "-netns", namespace, *command.split()], check=True)
