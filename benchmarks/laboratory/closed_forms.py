"""What each instrument records, from closed forms and Laplace transforms. The numbers are those of the families."""

import numpy as np
from scipy.special import erfc, ive, kv, kve

FARADAY, THERMAL_VOLTAGE, GAS = 96485, 0.025693, 8.314462


def talbot(transform, times, terms=24):
    """The inverse of a Laplace transform on Abate and Valkó's fixed contour. It is 0 until t = 0."""
    angles = np.pi * np.arange(1, terms) / terms
    cotangents = 1 / np.tan(angles)
    contour = np.append(1, angles * (cotangents + 1j))
    weights = np.append(0.5, 1 + 1j * (angles + (angles * cotangents - 1) * cotangents))
    values, later = np.zeros(len(times)), times[times > 0, None]
    radius = 0.4 * terms / later
    summands = weights * np.exp(0.4 * terms * contour) * transform(radius * contour)
    values[times > 0] = (radius / terms * summands).real.sum(axis=1)
    return values


def bromwich(transform, times, terms=4096):
    """The same along a vertical line, for a smooth signal that arrives late."""
    period = 4 * times.max()
    s = (16 + 2j * np.pi * np.arange(terms)) / period
    return 2 / period * (np.exp(np.outer(times, s)) @ (np.where(s.imag == 0, 0.5, 1) * transform(s))).real


def pulse(step_response, times, duration):
    return step_response(times) - step_response(times - duration)


def sorption(t, D, M_inf):
    def transform(s):
        depth = 50 * np.sqrt(s / D)
        return M_inf * np.tanh(depth) / depth / s

    return talbot(transform, t)


def finite_bath(t, D, K):
    def transform(s):
        depth = 2 * np.sqrt(s / D)
        conductance = 4 * np.pi * 2 * D * (depth / np.tanh(depth) - 1)
        return conductance * 200 / s / (300 * s + conductance / K)

    return talbot(transform, t)


def frap(t, D, kon, koff):
    """Sprague, Pego, Stavreva and McNally (2004), equation 6."""

    def transform(s):
        exchange = 1 + kon / (s + koff)
        q = np.sqrt(s / D * exchange)
        inside = 1 - 2 * kve(1, q) * ive(1, q) * np.exp(-1j * q.imag)
        return 1 / s - (koff / s * inside * exchange + kon / (s + koff)) / (kon + koff)

    return talbot(transform, t)


def potential(t, v):
    return abs(v * t - 0.6) - 0.3


def voltammetry(t, v, D, k0, E0, alpha, steps=2400):
    """In µA. Abel's integral equation for the flux, which is taken as linear between steps."""
    grid = np.linspace(0, t.max(), steps + 1)
    eta = (potential(grid, v) - E0) / THERMAL_VOLTAGE
    forward, backward = k0 * np.exp(-alpha * eta), k0 * np.exp((1 - alpha) * eta)
    kernel = 4 / 3 * np.sqrt(grid[1] / (np.pi * D)) * np.diff(np.append(0, np.arange(steps + 2) ** 1.5), 2)
    flux = np.zeros(steps + 1)
    for n in range(1, steps + 1):
        total = forward[n] + backward[n]
        flux[n] = (forward[n] - total * kernel[n:0:-1] @ flux[:n]) / (1 + total * kernel[0])
    return -FARADAY * 0.07 * np.interp(t, grid, flux)


def open_circuit(share):
    return 4.3 - 1.1 * share + 0.5 * share**2


def gitt(t, D, Rs):
    def transform(s):
        depth = 5 * np.sqrt(s / D)
        return 5**2 / (3 * 5 * 3600) / D / (depth / np.tanh(depth) - 1) / s

    return open_circuit(0.4 + pulse(lambda t: talbot(transform, t), t, 600)) - Rs * 1e-3 * (t < 600)


def laser_flash(t, a, Bi, gain, offset):
    def transform(s):
        depth = 2 * np.sqrt(s / a)
        decay = np.exp(-depth)
        return 4 / a * 2 * depth * decay / ((depth + Bi) ** 2 - (decay * (depth - Bi)) ** 2) / s

    return gain * pulse(lambda t: talbot(transform, t), t, 1e-3) / 1e-3 + offset


def pumping_test(t, r, T, S, c):
    """Hantush and Jacob's, for a well of finite radius."""

    def transform(s):
        q = np.sqrt((S * s + 1 / c) / T)
        return 800 / (2 * np.pi * T * s) * kv(0, q * r) / (0.1 * q * kv(1, 0.1 * q))

    return talbot(transform, t)


def two_site_column(t, v, dispersivity, K, k, f):
    def transform(s):
        storage = s * (1 + f * K + (1 - f) * K * k / (s + k))
        root, peclet = np.sqrt(1 + 4 * dispersivity * storage / v), 10 / dispersivity
        echo = (1 - root) ** 2 * np.exp(-peclet * root)
        return 4 * root * np.exp(peclet * (1 - root) / 2) / ((1 + root) ** 2 - echo) * (1 - np.exp(-20 / v * s)) / s

    return bromwich(transform, t)


def arrhenius(Temp, D0, Q):
    """In µm²/s, from m²/s and kJ/mol."""
    return 1e12 * D0 * np.exp(-1e3 * Q / (GAS * Temp))


def diffusion_couple(x, t, Temp, D0, Q):
    """The step and its images in the two ends."""
    width = 2 * np.sqrt(arrhenius(Temp, D0, Q) * t)
    return sum((erfc((2000 * k - x) / width) - erfc((2000 * k + 1000 - x) / width)) / 2 for k in range(-2, 3))


def inverse_heat(t, q, steps=6000):
    """Duhamel's sum of the responses to small steps of q(t), in kW/m², 2 mm under the surface."""

    def transform(s):
        rate = np.sqrt(s * 3.8e6 / 15)
        return 1e3 / (15 * rate * s) * (np.exp(-0.002 * rate) + np.exp(-0.018 * rate)) / (1 - np.exp(-0.02 * rate))

    grid = np.linspace(0, t.max(), steps + 1)
    rises = np.diff(q((grid[1:] + grid[:-1]) / 2), prepend=0)
    return 20 + np.interp(t, grid, np.convolve(rises, talbot(transform, grid))[: len(grid)])
