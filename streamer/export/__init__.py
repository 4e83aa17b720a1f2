"""What the daemon shows to other programs: Prometheus, probes, Alertmanager and systemd."""

from streamer.export.alertmanager import Alertmanager
from streamer.export.health import Health
from streamer.export.metrics import Metrics
from streamer.export.server import Server, serve
from streamer.export.status import Inspections, Statuses
from streamer.export.systemd import Notifier

__all__ = [
    "Alertmanager",
    "Health",
    "Inspections",
    "Metrics",
    "Notifier",
    "Server",
    "Statuses",
    "serve",
]
