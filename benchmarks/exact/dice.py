"""Random values, and the text that holds them."""

import numpy as np


def short(value):
    return float(f"{value:.4g}")


def write(*lines, **constants):
    """A family's text. Numbers keep every digit, so that it states the very problem that the reference solves."""
    return "\n".join([*lines, *(f"{name} = {float(value)!r}" for name, value in constants.items())]) + "\n"


class Dice:
    """Draws, beginning with the units that most kinds need: an interval, a duration, and a field's size and level."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        length = self.log(1e-4, 1e4)
        self.left = self.pick(0.0, 0.0, short(length * self.uniform(-3, 3)))
        self.right = float(f"{self.left + length:.10g}")
        self.length = self.right - self.left
        self.duration = self.log(1e-3, 1e6)
        self.frames = int(self.rng.integers(6, 42))
        self.size = self.log(1e-4, 1e4)
        self.level = self.pick(0.0, short(self.size * self.sign() * self.log(0.1, 300)))

    def uniform(self, low, high):
        return short(self.rng.uniform(low, high))

    def log(self, low, high):
        return short(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def narrow(self, low, high):
        """The share of the range that a pulse or a layer takes, which is what makes a problem hard."""
        return self.log(low, high)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sign(self):
        return self.pick(-1, 1)

    def diffusivity(self, low, high):
        """One whose Fourier number over the whole duration is in the range."""
        return short(self.log(low, high) * self.length**2 / self.duration)

    def at(self, share):
        return self.left + share * self.length

    def share(self, x):
        return (x - self.left) / self.length

    @property
    def space(self):
        return f"x in [{self.left}, {self.right}]"

    @property
    def time(self):
        return f"t in [0, {self.duration}], {self.frames} frames"
