"""What all sections of the settings share."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)?\s*", re.IGNORECASE)


class Section(BaseModel):
    """A table of the settings file. Each field's docstring is its line in the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def _to_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := _DURATION.fullmatch(value)):
        raise ValueError("expected a duration such as 500ms, 30s, 5m, 24h or 7d")
    return float(match[1]) * _SECONDS[(match[2] or "s").lower()]


Duration = Annotated[float, BeforeValidator(_to_seconds), Field(gt=0, allow_inf_nan=False)]
"""Seconds, given as a number or as text such as "24h"."""
