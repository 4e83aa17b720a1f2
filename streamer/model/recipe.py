"""What the ablation benchmark turns off or varies. The product always uses the defaults."""

from dataclasses import dataclass
from typing import Literal

Part = Literal[
    "calendar", "other_cycles", "ramps", "modes", "other_features", "lags", "movement",
    "spread_by_level", "widths", "baseline", "clean_warmup", "hold_back", "projection", "time_view",
    "persistence", "score_limit", "fast", "slow", "level", "jump", "range", "run", "roughness",
    "schedules",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Recipe:
    without: Part | None = None
    width: float = 0.15
    """Of FEND-RCC's kernel. Near 0 all rows weigh the same; past 0.25 all may lose their weight."""
    members: int = 10
    """Of the bag."""
    draw: int = 128
    """Rows in one member's draw."""
    pool: int = 256
    """Rows that all members draw from."""
    nu: float = 0.2
    sharpness: float = 4.0
    """gamma times the median squared distance; at most the number of features."""

    def has(self, part: Part) -> bool:
        return part != self.without
