"""Every setting, by section. `streamer.settings.load` reads them from their sources."""

from typing import Literal

from pydantic import ValidationInfo, field_validator

from streamer.settings.daemon import DaemonSettings
from streamer.settings.detection import DetectionSettings
from streamer.settings.export import AlertmanagerSettings, HttpSettings, MetricsSettings
from streamer.settings.input import FeatureSettings, InputSettings
from streamer.settings.kafka import KafkaSettings
from streamer.settings.section import Section


class LogSettings(Section):
    """What is written to stderr."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe lines that are written."""
    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal, and JSON Lines anywhere else."""


class Settings(DetectionSettings):
    """All sections."""

    preset: str | None = None
    """Start from the settings for a known producer. Any other setting overrides the preset's."""
    input: InputSettings = InputSettings()
    features: dict[str, FeatureSettings] = {}  # noqa: RUF012  (pydantic copies defaults)
    kafka: KafkaSettings = KafkaSettings()
    daemon: DaemonSettings = DaemonSettings()
    http: HttpSettings = HttpSettings()
    metrics: MetricsSettings = MetricsSettings()
    alertmanager: AlertmanagerSettings = AlertmanagerSettings()
    log: LogSettings = LogSettings()

    @field_validator("kafka")
    @classmethod
    def _keep_a_population_together(
        cls, kafka: KafkaSettings, info: ValidationInfo
    ) -> KafkaSettings:
        """Each partition has its own shared model, which would see only a part of the keys."""
        detector = info.data.get("detector")
        if kafka.rekey and not kafka.rekey_partitions and detector and detector.peers == "always":
            return kafka.model_copy(update={"rekey_partitions": 1})
        return kafka
