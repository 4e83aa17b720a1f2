"""A request for a stream's next model, to be run wherever the driver likes."""

from dataclasses import dataclass

from streamer.model.arrays import Rows
from streamer.model.model import Model, Spec, fit_model


@dataclass(frozen=True, slots=True)
class Fitted:
    model: Model
    iterations: int
    """Half-quadratic steps of the level view's projection."""


@dataclass(frozen=True, slots=True, eq=False)
class Refit:
    key: str | None
    """The stream that asks; None for the shared one."""
    segments: list[Rows]
    normal: list[Rows]
    novel: list[Rows]
    spec: Spec
    previous: Model | None
    seed: int

    def run(self) -> Fitted:
        """Fit the model. It reads nothing that the engine goes on to change."""
        window = Rows.join(self.segments)
        normal, novel = (Rows.join([window[:0], *rows]) for rows in (self.normal, self.novel))
        return Fitted(*fit_model(window, normal, novel, self.spec, self.previous, self.seed))
