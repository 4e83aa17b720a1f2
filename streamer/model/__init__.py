"""A window of normal rows in, a model out; and many models' rows scored in one go.

    ramps -> modes -> scaling -> FEND-RCC -> bag -> calibration

`fit` makes a model, and `scoring` scores with it. Here two sensors move together, and then part:

>>> import numpy as np
>>> from streamer.model import Column, Rows, Spec, fit_model, score_sample
>>> random = np.random.default_rng(0)
>>> values = random.normal(size=(600, 1)) + random.normal(0, 0.1, size=(600, 2))
>>> model = fit_model(Rows.of(values), Spec((Column("flow"), Column("power")))).model
>>> (score_sample(model, Rows.of(np.array([[1.0, 1.0], [1.0, -1.0]]))) > 1).tolist()
[False, True]
"""

from streamer.model.arrays import Column, Rows
from streamer.model.constants import Recipe
from streamer.model.fit import Fitted, Model, Spec, fit_model
from streamer.model.scoring import score_sample

__all__ = ["Column", "Fitted", "Model", "Recipe", "Rows", "Spec", "fit_model", "score_sample"]
