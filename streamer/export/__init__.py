"""What the daemon shows to other programs: metrics, the streams' status, and alerts."""

from streamer.export.alertmanager import Alertmanager
from streamer.export.metrics import Metrics
from streamer.export.routes import routes
from streamer.export.status import Inspections, Label, Statuses

__all__ = ["Alertmanager", "Inspections", "Label", "Metrics", "Statuses", "routes"]
