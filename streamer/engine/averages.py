"""A rectangle's signals, from the running averages and the last mode of each of its streams."""

import numpy as np

from streamer.model import scoring
from streamer.model.arrays import Floats, Mask, Records, moving_average
from streamer.stream import signals as s
from streamer.stream.columns import Prepared
from streamer.stream.constants import (
    BASELINE_WEIGHT,
    FAR_OUT,
    FAST_WEIGHT,
    LAGGING,
    OVERSHOOT,
    RESIDUAL_WEIGHT,
    SETTLED_MODE,
    SETTLING,
    SHARPNESS,
    SLOW_WEIGHT,
    STRAYING,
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
    """The `signals`, `before`, `lagging` and `settling` of `Scored`. `state` moves on."""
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
        signals[s.CALENDAR] = values - np.clip(values, hours[:, :, 0], hours[:, :, 1])
    signals[s.RESIDUAL] = _lasting_residuals(state, level)
    lagging: Mask = np.zeros(values.shape, bool)
    settling: Mask = np.zeros(clock.shape, bool)
    if (modal := models["mode_count"] > 1).any():  # After a change, averages are the last mode's.
        moved = np.abs(level.centre - slow[VALUE][:, :-1] + before) * ~ramp * modal[:, None, None]
        signals[s.JUMP, (moved > SETTLED_MODE * models["reach"][:, None]).any(axis=2)] = 0
        lagging = _lagging(models, state, level, slow, clock)
        near = lagging | (np.abs(level.scaled) < STRAYING)
        settling[:] = lagging.any(axis=2) & near.all(axis=2)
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


def _lagging(
    models: Records, state: Records, level: scoring.Level, slow: list[Floats], clock: Floats
) -> Mask:
    """(k, t, d) the features, such as a temperature, that have yet to follow a new mode."""
    modal = (models["mode_count"] > 1)[:, None]
    steady = ~models["unwatched"][:, None] & (models["slopes"][:, None] == 0) & modal[..., None]
    centres = np.concatenate([state["centre"][:, None], level.centre], axis=1)
    changed = ((centres[:, 1:] != centres[:, :-1]) & steady).any(axis=2)
    latest = np.maximum.accumulate(np.where(changed, np.arange(changed.shape[1]), -1), axis=1)
    streams = np.arange(len(latest))[:, None]
    left = np.where(latest[..., None] < 0, state["left"][:, None], centres[streams, latest])
    left_at = np.where(latest < 0, state["left_at"][:, None], clock[streams, latest])
    state["left"], state["left_at"] = left[:, -1], left_at[:, -1]

    # In deviations from this mode, towards the one that was left.
    back = np.sign(left - level.centre) / level.spread
    now, lately = back * level.offsets, back * slow[OFFSET][:, :-1]
    earlier = back * (slow[VALUE][:, :-1] - level.centre)
    on_way = steady & (now > 0) & (now < earlier + STRAYING / 2)
    since, far = np.abs(clock - left_at)[..., None], steady & (np.abs(level.scaled) > STRAYING)
    lagging = on_way & (np.maximum(now, lately) > LAGGING) & (since < SETTLING)
    lagging |= far & (since < OVERSHOOT)
    # One feature alone does not bear a mode out: it may be the one at fault.
    return np.asarray(lagging & ((steady & ~far).sum(axis=2, keepdims=True) > 1))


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
