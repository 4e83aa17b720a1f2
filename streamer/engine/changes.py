"""The rows of a machine that changes its mode. They suit no mode, and yet are no fault."""

import numpy as np

from streamer.model.arrays import Floats, Mask, Records, carry_forward
from streamer.model.scoring import Level
from streamer.stream.constants import (
    CHANGEOVER,
    FITTING,
    LAGGING,
    OVERSHOOT,
    SCHEDULED,
    SETTLING,
    STRAYING,
)


def lagging(
    models: Records, state: Records, level: Level, offsets: Floats, values: Floats, clock: Floats
) -> Mask:
    """(k, t, d) the features, such as a temperature, that have yet to follow a new mode.

    `offsets` and `values` are their slow averages before each row. `state` moves on.
    """
    modal = (models["mode_count"] > 1)[:, None]
    steady = ~models["unwatched"][:, None] & (models["slopes"][:, None] == 0) & modal[..., None]
    centres = np.concatenate([state["centre"][:, None], level.centre], axis=1)
    stayed = ~((centres[:, 1:] != centres[:, :-1]) & steady).any(axis=2)
    left = carry_forward(centres[:, :-1], state["left"], stayed[..., None])[:, 1:]
    left_at = carry_forward(clock, state["left_at"], stayed)[:, 1:]
    state["left"], state["left_at"] = left[:, -1], left_at[:, -1]

    # In deviations from this mode, towards the one that was left.
    back = np.sign(left - level.centre) / level.spread
    now, lately, earlier = back * level.offsets, back * offsets, back * (values - level.centre)
    on_way = steady & (now > 0) & (now < earlier + STRAYING / 2)
    since, far = np.abs(clock - left_at)[..., None], steady & (np.abs(level.scaled) > STRAYING)
    behind = on_way & (np.maximum(now, lately) > LAGGING) & (since < SETTLING)
    behind |= (far | steady & (np.abs(lately) > STRAYING)) & (since < OVERSHOOT)
    # One feature alone does not bear a mode out: it may be the one at fault.
    set_out = on_way & (now < back * (left - level.centre) - FITTING)
    return np.asarray(behind & (((steady & ~far) | set_out).sum(axis=2, keepdims=True) > 1))


def settling(state: Records, level: Level, nearest: Floats, lagging: Mask, clock: Floats) -> Mask:
    """(k, t) the rows in which nothing is amiss but a change of mode. `state` moves on.

    Before most features have followed, a row is split: one is in another mode, and a second is
    out of this one, or most have begun to move. That is a change at first, and a fault if it lasts.
    """
    sizes = np.abs(level.scaled)
    following = lagging.any(axis=2) & (lagging | (sizes < STRAYING)).all(axis=2)
    elsewhere = (sizes > STRAYING) & (nearest < FITTING)
    most = (sizes > LAGGING).sum(axis=2) > sizes.shape[2] / 2 + 1
    split = elsewhere.any(axis=2) & (most | ((sizes > FITTING).sum(axis=2) > 1))
    begins = split & np.column_stack([np.isnan(state["split_at"]), ~split[:, :-1]])
    began = carry_forward(clock, state["split_at"], ~begins)[:, 1:]
    state["split_at"] = np.where(split[:, -1], began[:, -1], np.nan)
    return np.asarray(following | (split & (np.abs(clock - began) < CHANGEOVER)))


def on_schedule(level: Level, nearest: Floats, values: Floats, hours: Floats) -> Mask:
    """(k, t) the rows with a feature that is far from every mode, as it always is at their hour.

    A weekly job has too few rows for a mode of its own. The calendar alone watches it.
    """
    furthest = np.abs(values[:, :, None] - hours).max(axis=2)
    usual = SCHEDULED * furthest < np.abs(level.offsets)
    return np.asarray((usual & (nearest > STRAYING)).any(axis=2))
