"""Solutions that owe nothing to pdedsl, on the unit interval or square and for times from 0 to 1.

Each is called with the times and the places, `(sensor, axis)`, and gives `(frame, sensor)`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.fft import dctn, dst, dstn
from scipy.integrate import odeint
from scipy.interpolate import CubicSpline


def centres(cells):
    return (np.arange(cells) + 0.5) / cells


@dataclass(frozen=True)
class End:
    """The condition `value*u + slope*dn(u) = target(t)`. The default is a zero slope."""

    value: float = 0.0
    slope: float = 1.0
    target: Callable = lambda t: 0.0

    def ghost(self, t, inner, cells):
        inner_weight = self.value / 2 - self.slope * cells
        return (self.target(t) - inner_weight * inner) / (self.value / 2 + self.slope * cells)


def fixed(level):
    return End(1.0, 0.0, lambda t: level)


@dataclass(frozen=True)
class Rod:
    """`u_t = (diffusivity(x, u)*u_x)_x - velocity*u_x + reaction(t, x, u) - binding*u*w`, with `w_t = -binding*u*w`.

    Central finite volumes on two grids, with Richardson extrapolation. A start's jumps must lie on the cells' faces.
    """

    start: Callable
    diffusivity: Callable
    left: End = End()
    right: End = End()
    velocity: float = 0.0
    reaction: Callable = lambda t, x, u: 0.0
    binding: float = 0.0
    sites: float = 0.0  # The start of w.
    cells: int = 200

    def __call__(self, times, places):
        coarse, fine = (self.march(times, places[:, 0], cells) for cells in (self.cells, 2 * self.cells))
        values = (4 * fine - coarse) / 3
        values[times == 0] = self.start(places[:, 0])
        return values

    def march(self, times, sensors, cells):
        x, faces = centres(cells), np.linspace(0, 1, cells + 1)
        fields = 2 if self.binding else 1  # Interleaved, which keeps the Jacobian banded.
        padded = np.empty(cells + 2)

        def rate(t, state):
            u = padded[1:-1] = state[::fields]
            padded[0], padded[-1] = self.left.ghost(t, u[0], cells), self.right.ghost(t, u[-1], cells)
            on_faces = (padded[1:] + padded[:-1]) / 2
            flux = self.velocity * on_faces - self.diffusivity(faces, on_faces) * (padded[1:] - padded[:-1]) * cells
            change = (flux[:-1] - flux[1:]) * cells + self.reaction(t, x, u)
            if not self.binding:
                return change
            bound = self.binding * u * state[1::2]
            return np.column_stack([change - bound, -bound]).ravel()

        start = np.column_stack([self.start(x), np.full(cells, self.sites)])[:, :fields].ravel()
        limits = {"rtol": 1e-9, "atol": 1e-10, "hmax": 0.02, "mxstep": 50_000}
        states = odeint(rate, start, [0, *times], tfirst=True, ml=fields, mu=fields, **limits)
        return CubicSpline(x, states[1:, ::fields], axis=1)(sensors)


def cole_hopf(start, viscosity, advection, times, places, cells=2000):
    """`u_t = viscosity*u_xx - advection*u*u_x` on a ring, in the frame that moves with the mean."""
    initial = start(centres(cells))
    mean = initial.mean()
    integral = np.roll(np.cumsum(initial - mean), 1) / cells
    spectrum = np.fft.rfft(np.exp(-advection / (2 * viscosity) * integral))
    spectrum[0] /= 2
    k = 2 * np.pi * np.arange(len(spectrum))
    evolved = spectrum * np.exp(-np.outer(times, viscosity * k**2 + 1j * k * advection * mean))
    waves = np.exp(1j * np.outer(k, places[:, 0]))
    values = mean - 2 * viscosity / advection * ((1j * k * evolved) @ waves).real / (evolved @ waves).real
    values[times == 0] = start(places[:, 0])
    return values


def damped_string(start, speed, damping, times, places, modes=2000):
    """`u_tt = speed^2*u_xx - damping*u_t`, released from rest between fixed ends. Every mode must be underdamped."""
    k = np.pi * np.arange(1, modes + 1)
    amplitudes = dst(start(centres(modes))) / modes
    frequencies = np.sqrt((speed * k) ** 2 - damping**2 / 4)
    phases = np.outer(times, frequencies)
    swings = np.cos(phases) + damping / (2 * frequencies) * np.sin(phases)
    return np.exp(-damping * times / 2)[:, None] * (amplitudes * swings) @ np.sin(np.outer(k, places[:, 0]))


def insulated_sheet(start, along_x, along_y, times, places, modes=64):
    """`u_t = along_x*u_xx + along_y*u_yy` with no flux, as a cosine series."""
    k, x = np.pi * np.arange(modes), centres(modes)
    weights = np.where(k == 0, 0.5, 1.0) / modes
    amplitudes = dctn(start(x[:, None], x)) * np.outer(weights, weights)
    in_x = np.exp(-along_x * times[:, None, None] * k**2) * np.cos(places[:, :1] * k)
    in_y = np.exp(-along_y * times[:, None, None] * k**2) * np.cos(places[:, 1:] * k)
    return np.sum((in_x @ amplitudes) * in_y, axis=-1)


def cooled_plate(source, diffusivity, loss, times, places, modes=256):
    """`-diffusivity*laplace(u) + loss*u = source(x, y)` with `u = 0` on the boundary, as a sine series."""
    k, x = np.pi * np.arange(1, modes + 1), centres(modes)
    amplitudes = dstn(source(x[:, None], x)) / modes**2 / (diffusivity * (k[:, None] ** 2 + k**2) + loss)
    return np.sum((np.sin(places[:, :1] * k) @ amplitudes) * np.sin(places[:, 1:] * k), axis=-1)[None]
