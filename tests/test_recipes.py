"""Each recipe finds the coefficients of a closed form."""

import numpy as np
import pytest
from laboratory import RECIPES, draw

import pdedsl


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_finds_its_coefficients(name):
    truth, tables = draw(name, 0)
    signals = pdedsl.fit(name, tables).signals
    assert {signal.status for signal in signals} == {"ok"}
    for key, found in signals[0].coefficients.items():
        true, (low, high) = truth[key](*found.at) if callable(truth[key]) else truth[key], found.interval
        assert np.all(abs(found.value - true) < 0.8 * (high - low)) and np.median(high - low) < 0.3 * np.max(
            np.abs(true)
        )
