"""A rectangle's signals, from the running averages of each of its streams."""

import numpy as np

from streamer.engine import changes
from streamer.model import scoring
from streamer.model.arrays import Floats, Mask, Records, moving_average
from streamer.stream import signals as s
from streamer.stream.columns import Prepared
from streamer.stream.constants import (
    BASELINE_WEIGHT,
    FAR_OUT,
    FAST_WEIGHT,
    RESIDUAL_WEIGHT,
    SETTLED_MODE,
    SHARPNESS,
    SLOW_WEIGHT,
    UNEXPLAINED,
)

OFFSET, VALUE = range(2)
"""What has a slow average: the offset from the mode's centre, and the value."""


def follow_signals(
    fixed: Records,
    state: Records,
    prepared: Prepared,
    level: scoring.Level,
    hours: Floats | None,
    clock: Floats,
) -> tuple[Floats, Floats, Mask, Mask]:
    """The `signals`, `before`, `lagging` and `settling` of `Scored`. `state` moves on.

    `hours` are (2, k, t, 2, d): the usual ranges of each row's `near_slots`.
    """
    models, limits, values = fixed["model"], fixed["limits"], prepared.values
    ramp = models["slopes"][:, None] != 0
    # Each signal lies in one piece of memory, which NumPy fills several times as fast.
    signals = np.empty((s.SIGNALS, *values.shape))
    levels = level.offsets + np.where(ramp, 0, level.centre)
    offsets, levels = _clip_far(level.offsets, levels, limits)
    slow = [
        _move(state["slow"][:, at], own, SLOW_WEIGHT) for at, own in enumerate((offsets, levels))
    ]
    before = slow[OFFSET][:, :-1]
    fast = _move(state["fast"], offsets, FAST_WEIGHT)
    leads = fast[:, 1:] - before

    # A slow average counts only as far as the fast one bears it out, so it ends with the fault.
    mean, middle = slow[VALUE][:, 1:], limits["centre"][:, None, s.MEAN]
    lately = mean + leads
    lower, higher = np.minimum(mean, lately), np.maximum(mean, lately, out=lately)
    np.maximum(lower, np.minimum(higher, middle, out=higher), out=signals[s.MEAN])
    if (unlimited := limits["score_scale"] == 0).any():
        signals[s.MEAN, unlimited] = mean[unlimited]
    signals[s.JUMP] = level.unexplained(leads - SHARPNESS * (fast[:, :-1] - before))
    if hours is None:
        signals[s.CALENDAR] = np.nan
    else:
        own, near = (values - np.clip(values, one[:, :, 0], one[:, :, 1]) for one in hours)
        signals[s.CALENDAR] = _within(own, np.where(np.isnan(near), own, near))
    signals[s.RESIDUAL] = _lasting_residuals(state, level)
    lagging: Mask = np.zeros(values.shape, bool)
    settling: Mask = np.zeros(clock.shape, bool)
    if (modal := models["mode_count"] > 1).any():  # After a change, averages are the last mode's.
        moved = np.abs(level.centre - slow[VALUE][:, :-1] + before) * ~ramp * modal[:, None, None]
        signals[s.JUMP, (moved > SETTLED_MODE * models["reach"][:, None]).any(axis=2)] = 0
        lagging = changes.lagging(models, state, level, before, slow[VALUE][:, :-1], clock)
        nearest = level.nearest()
        settling = changes.settling(state, level, nearest, lagging, clock)
        if hours is not None:
            settling |= changes.on_schedule(level, nearest, values, hours[0]) & modal[:, None]
        signals[s.JUMP, settling] = signals[s.RESIDUAL, settling] = np.nan
    np.copyto(state["centre"], level.centre[:, -1], where=~np.isnan(level.centre[:, -1]))
    if (blind := prepared.missing | models["unwatched"][:, None]).any():
        signals[:, blind] = np.nan
    np.subtract(values, np.where(ramp, level.centre, 0), out=signals[s.LEVEL])
    signals[s.REPEATS], signals[s.ABSENT] = prepared.repeats, prepared.absent
    if (category := fixed["category"]).any():
        np.copyto(signals, np.nan, where=category[:, None])
    return signals.transpose(1, 2, 0, 3), before, lagging, settling


def _lasting_residuals(state: Records, level: scoring.Level) -> Floats:
    """(k, t, d) each residual's average, as far as the residual itself bears it out."""
    residuals = level.residuals / level.noise
    baseline = _move(state["baseline"], residuals, BASELINE_WEIGHT)[:, :-1]
    # A baseline only excuses. One that a fault has dragged along does not accuse what follows.
    left = _within(residuals - (level.noise > UNEXPLAINED) * baseline, residuals)
    return _within(_move(state["residual"], left, RESIDUAL_WEIGHT)[:, 1:], left)


def _within(values: Floats, bounds: Floats) -> Floats:
    """`values`, each kept between 0 and its bound."""
    return np.asarray(np.clip(values, np.minimum(bounds, 0), np.maximum(bounds, 0)))


def _clip_far(offsets: Floats, levels: Floats, limits: Records) -> tuple[Floats, Floats]:
    """Bring in a value that is far past its limit, or its averages would long outlast it."""
    centre = limits["centre"][:, None, s.LEVEL]
    up, down = limits["scale"][:, None, 0, s.LEVEL], limits["scale"][:, None, 1, s.LEVEL]
    sizes = np.abs(levels - centre)
    if not (sizes * np.maximum(up, down) > FAR_OUT).any():
        return offsets, levels
    scale = np.where((levels > centre) & (up > 0) | (down == 0), up, down)
    far = sizes * scale > FAR_OUT
    kept = np.copysign(FAR_OUT / np.where(far, scale, 1), levels - centre) + centre
    return np.where(far, offsets - levels + kept, offsets), np.where(far, kept, levels)


def _move(averages: Floats, values: Floats, weight: float) -> Floats:
    """Move `averages` (k, d) on by `values`. Returns them before each row, and after the last."""
    moved = moving_average(values, averages, weight)
    averages[:] = moved[:, -1]
    return moved
