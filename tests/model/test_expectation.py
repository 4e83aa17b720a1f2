"""The spreads that a fit gives, on rows with a planted answer."""

import numpy as np
import pytest

from streamer.model import Column, Recipe, Rows
from streamer.model.arrays import DAY
from streamer.model.cycles import SLOTS, Cycle
from streamer.model.expectation import fit_expectation

ROWS = 1500
TIMES = 600.0 * np.arange(ROWS)


def fitted(values, cycle=None):
    columns = tuple(Column(str(j)) for j in range(values.shape[1]))
    return fit_expectation(Rows.of(values, 0, TIMES), TIMES, columns, cycle, Recipe())


def test_a_lone_outlier_leaves_a_constant_its_spread():
    values = np.full((ROWS, 1), 0.5)
    steady = fitted(values)[0].columns
    values[700] = 1
    columns = fitted(values)[0].columns
    assert columns["spreads"] * columns["scale"] == pytest.approx(
        steady["spreads"] * steady["scale"]
    )


def test_an_unsure_calendar_loosens_no_relation_that_holds():
    """Both features are the daily load, bent differently. The calendar is unsure by day."""
    random, hours = np.random.default_rng(0), (np.arange(SLOTS) + 0.5) / SLOTS
    usual = 2 + np.sin(2 * np.pi * np.append(hours, TIMES % DAY / DAY))
    usual, load = usual[:SLOTS], usual[SLOTS:] + random.normal(0, 0.03, ROWS)
    values = np.column_stack([load, load**1.5]) + random.normal(0, 0.01, (ROWS, 2))
    table = np.full((SLOTS, 2, 4), np.nan)
    table[:, 0, :2], table[:, 1, :2] = usual[:, None] ** [1, 1.5], (hours < 0.5)[:, None] * 0.5
    model, seen = fitted(values, Cycle(DAY, table, -DAY, table[:1], False))
    outer, inner = np.median(seen.spreads[:, TIMES % DAY < DAY / 2], axis=1)
    assert (model.columns["passing"] < 0.2).all()
    assert (inner < outer).all()
