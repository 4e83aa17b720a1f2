"""A request for a stream's next model, to be run wherever the driver likes."""

from dataclasses import dataclass

from streamer.model.arrays import Rows
from streamer.model.fit import Fitted, fit_model
from streamer.model.model import Model
from streamer.model.recipe import Spec


@dataclass(frozen=True, slots=True, eq=False)
class Refit:
    key: str | None
    """The stream that asks; None for the shared one."""
    segments: list[Rows]
    approved: list[Rows]
    novel: list[Rows]
    spec: Spec
    previous: Model | None
    seed: int

    def run(self) -> Fitted:
        """Fit the model. It reads nothing that the engine goes on to change."""
        window = Rows.join(self.segments)
        approved, novel = (Rows.join([window[:0], *rows]) for rows in (self.approved, self.novel))
        return fit_model(window, approved, novel, self.spec, self.previous, self.seed)
