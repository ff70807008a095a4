"""Where and when a problem is measured."""

from typing import NamedTuple

import numpy as np

from drawn.solver import centres

MOST_SENSORS, MOST_FRAMES, MOST_SAMPLES = 60, 400, 6000


class Layout(NamedTuple):
    """`places` is (sensor, axis). A steady problem has one frame."""

    times: np.ndarray
    places: np.ndarray


def draw_times(dice, frames, from_zero):
    even = np.ones(frames)
    irregular = np.exp(dice.rng.uniform(-1, 1, frames))
    slowing = np.geomspace(1, 8, frames)
    times = np.cumsum(dice.pick(even, even, irregular, slowing))
    if from_zero:
        times -= times[0]
    return times / times[-1]


def draw_places(dice, sensors, family):
    is_even = dice.pick(True, False)
    if family.axes == 2:
        if not is_even:
            return dice.rng.uniform(0.03, 0.97, (sensors, 2))
        rows = int(np.sqrt(sensors))
        return np.array([(x, y) for x in centres(sensors // rows) for y in centres(rows)])
    if is_even and sensors > 1:
        x = dice.pick(centres(sensors), np.arange(1, sensors + 1) / (sensors + 1))
    else:
        x = centres(sensors) + dice.rng.uniform(-0.4, 0.4, sensors) / sensors
    if family.measured_ends:
        x = (x - x[0]) / (x[-1] - x[0])
    return x[:, None]


def draw_layout(dice, family, start, sensors, frames):
    """At least so many sensors and frames. Beyond that, both counts are log-uniform."""
    sensors = max(sensors, family.sensors, 2 if start.endswith("unknown") else 1)
    places = draw_places(dice, int(dice.log(sensors, MOST_SENSORS + 0.9)) if family.has_places else 1, family)
    if not family.starts:
        return Layout(np.zeros(1), places)
    frames = int(dice.log(max(frames, family.frames), min(MOST_FRAMES, MOST_SAMPLES // len(places)) + 0.9))
    # An unknown start is the first frame. A declared jump is not sampled, since a sensor on it would have no value.
    from_zero = start.endswith("unknown") or (start == "smooth declared" and dice.pick(True, False))
    return Layout(draw_times(dice, frames, from_zero or family.from_zero), places)
