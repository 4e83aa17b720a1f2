"""The model's constants. They are not settings: the ablation benchmark is what varies them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Recipe:
    members: int = 10
    draw: int = 128
    pool: int = 384
    nu: float = 0.2
    sharpness: float = 8.0
    ridge: float = 0.01
    width: float = 0.2
    beta: float = 0.3
    project: bool = True
    time_view: bool = True
    wander: float = 0.0
    step_floor: float = 0.5
    flat_floor: float = 0.01
    sparse: float = 0.25
    comp: float = 3.0
    clip: float = 8.0
    stretch: int = 64
    folds: int = 4
    cover: float = 0.0
    tw: float = 0.5
    auto: float = 0.3
    q: tuple[float, float] = (0.9, 0.99)
    hot: float = 0.95
    hotshare: float = 0.5
    stuck: bool = True
    drift: float = 0.3
    adapt: int = 1024
    calm: int = 64
    seg: int = 1024
    holdat: float = 1.0
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
