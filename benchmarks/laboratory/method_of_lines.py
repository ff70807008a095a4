"""The recipes as a SciPy user would write them: finite volumes in `solve_ivp`, with a banded Jacobian.

Each takes the arguments of its closed form. The grids are just fine enough not to bias a fit.
"""

import numpy as np
from scipy.integrate import solve_ivp

from laboratory.closed_forms import FARADAY, THERMAL_VOLTAGE, arrhenius, open_circuit, potential


class Cells:
    """`power` is 1 in a cylinder and 2 in a sphere."""

    def __init__(self, faces, power=0):
        self.centres, self.areas = (faces[1:] + faces[:-1]) / 2, faces**power
        self.volumes, self.gaps = np.diff(faces ** (power + 1)) / (power + 1), np.diff(self.centres)
        self.first, self.last = np.diff(faces)[[0, -1]] / 2

    def rate(self, u, D, left=0.0, right=0.0, carried=0.0):
        """`left` and `right` are the fluxes at the ends, along the axis."""
        flux = self.areas * np.concatenate([[left], carried + D * (u[:-1] - u[1:]) / self.gaps, [right]])
        return (flux[:-1] - flux[1:]) / self.volumes


def integrate(rate, start, t, band=1, switch=None):
    """(frame, state). `rate` takes the time, the state, and whether the `switch` is still to come."""
    states, begin = np.tile(start, (len(t), 1)), 0.0
    for end in [switch, t.max()] if switch else [t.max()]:
        inside = (t > begin) & (t <= end)
        times, options = np.union1d(t[inside], end), {"lband": band, "uband": band, "rtol": 1e-6, "atol": 1e-8}
        found = solve_ivp(rate, (begin, end), start, "LSODA", times, args=(end == switch,), **options).y.T
        states[inside], start, begin = found[: inside.sum()], found[-1], end
    return states


def sorption(t, D, M_inf):
    cells = Cells(50 * np.linspace(0, 1, 41) ** 1.5)
    c = integrate(lambda _, c, on: cells.rate(c, D, D * (1 - c[0]) / cells.first), np.zeros(40), t)
    return M_inf * c @ cells.volumes / 50


def finite_bath(t, D, K):
    cells = Cells(2 - 2 * np.linspace(1, 0, 61) ** 2, 2)

    def rate(_, y, on):
        flux = D * (y[-2] - y[-1] / K) / cells.last
        return np.append(cells.rate(y[:-1], D, right=flux), 16 * np.pi * flux / 300)

    return integrate(rate, np.append(np.full(60, 200.0), 0), t)[:, -1]


def frap(t, D, kon, koff):
    cells = Cells(np.append(np.arange(20) / 20, np.geomspace(1, 60, 81)), 1)

    def rate(_, y, on):
        binding = kon * y[::2] - koff * y[1::2]
        return np.column_stack([cells.rate(y[::2], D) - binding, binding]).ravel()

    y = integrate(rate, np.outer(cells.centres > 1, [koff, kon]).ravel() / (kon + koff), t, 2)
    return 2 * (y[:, :40:2] + y[:, 1:40:2]) @ cells.volumes[:20]


def voltammetry(t, v, D, k0, E0, alpha):
    cells = Cells(6 * np.sqrt(D * t.max()) * np.expm1(np.linspace(0, 5, 81)) / np.expm1(5))

    def flux(t, c):
        eta = (potential(t, v) - E0) / THERMAL_VOLTAGE
        forward, backward = k0 * np.exp(-alpha * eta), k0 * np.exp((1 - alpha) * eta)
        return (forward * c - backward * (1 - c)) / (1 + (forward + backward) * cells.first / D)

    c = integrate(lambda t, c, on: cells.rate(c, D, -flux(t, c[0])), np.ones(80), t)
    return -FARADAY * 0.07 * flux(t, c[:, 0])


def gitt(t, D, Rs):
    cells, flux = Cells(5 - 5 * np.linspace(1, 0, 41) ** 2, 2), 5 / (3 * 5 * 3600)
    c = integrate(lambda _, c, on: cells.rate(c, D, right=-flux * on), np.full(40, 0.4), t, switch=600)
    return open_circuit(c[:, -1] + (t < 600) * flux * cells.last / D) - Rs * 1e-3 * (t < 600)


def laser_flash(t, a, Bi, gain, offset):
    cells = Cells(np.linspace(0, 2, 61))
    loss = a * Bi / (2 + Bi * cells.first)

    def rate(_, T, on):
        return cells.rate(T, a, (2e3 * on * 2 / (2 + Bi * cells.first)) - loss * T[0], loss * T[-1])

    return gain * integrate(rate, np.zeros(60), t, switch=1e-3)[:, -1] * 2 / (2 + Bi * cells.last) + offset


def pumping_test(t, r, T, S, c):
    cells, (times, frame) = Cells(np.geomspace(0.1, 2e4, 201), 1), np.unique(t, return_inverse=True)
    s = integrate(lambda _, s, on: (cells.rate(s, T, 800 / (0.2 * np.pi)) - s / c) / S, np.zeros(200), times)
    return np.array([np.interp(np.log(at), np.log(cells.centres), s[k]) for k, at in zip(frame, r, strict=True)])


def two_site_column(t, v, dispersivity, K, k, f):
    cells = Cells(np.linspace(0, 10, 121))

    def rate(_, y, on):
        c, sorbing = y[::2], k * ((1 - f) * K * y[::2] - y[1::2])
        moved = cells.rate(c, dispersivity * v, v * on, v * c[-1], v * (c[1:] + c[:-1]) / 2)
        return np.column_stack([(moved - sorbing) / (1 + f * K), sorbing]).ravel()

    return integrate(rate, np.zeros(240), t, 2, 20 / v)[:, -2]


def diffusion_couple(x, t, Temp, D0, Q):
    cells, D = Cells(np.linspace(-500, 500, 201)), arrhenius(Temp, D0, Q)
    (c,) = integrate(lambda _, c, on: cells.rate(c, D), 1.0 * (cells.centres > 0), np.array([t]))
    return np.interp(x, cells.centres, c)


def inverse_heat(t, q):
    cells = Cells(np.linspace(0, 0.01, 31))
    T = integrate(lambda t, T, on: cells.rate(T, 15, 1e3 * q(t)) / 3.8e6, np.zeros(30), t)
    return 20 + T[:, 5:7].mean(axis=1)
