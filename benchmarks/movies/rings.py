"""On periodic domains, by Fourier series on twice the data's points with an integrating factor."""

import numpy as np
from scipy import fft

from movies import Case, with_noise


def evolve(waves, linear, forcing, gap, frames, steps):
    """The classical Runge-Kutta method, in `steps` for each frame."""
    dt, found = gap / steps, [waves]
    half = np.exp(linear * dt / 2)
    for number in range(1, 1 + steps * (frames - 1)):
        a = forcing(waves)
        b = forcing(half * (waves + dt / 2 * a))
        c = forcing(half * waves + dt / 2 * b)
        d = forcing(half**2 * waves + dt * half * c)
        waves = half**2 * waves + dt / 6 * (half**2 * a + 2 * half * (b + c) + d)
        found += [waves] * (number % steps == 0)
    return np.array(found)


def kdv(seed, count=256, frames=20, noise=0.05):
    """A sum of long waves that breaks into solitons."""
    random, length = np.random.default_rng(seed), count / 2
    delta, k = random.uniform(0.8, 2), 2 * np.pi * fft.rfftfreq(2 * count, length / (2 * count))
    waves = (random.standard_normal(len(k)) + 1j * random.standard_normal(len(k))) * (k > 0) * (k < 0.2)
    waves *= 0.5 / fft.irfft(waves).std()
    waves = evolve(
        waves, 1j * delta**2 * k**3, lambda w: -0.5j * k * fft.rfft(fft.irfft(w) ** 2), 0.75, frames + 20, 75
    )
    data = {
        "u": with_noise(fft.irfft(waves[20:])[:, ::2], noise, random),
        "t": 0.75 * np.arange(frames),
        "x": np.arange(count) / 2,
    }
    return Case(f"u_t = -a*u*u_x - d*u_xxx\nx in [0, {length:g}]\nperiodic x\n", data, {"a": 1, "d": delta**2})


def navier_stokes(seed, count=64, frames=20, noise=0.05):
    """Vorticity that decays, from a random field with the spectrum of PDEInvBench's."""
    random, fine = np.random.default_rng(seed), 2 * count
    nu = 10 ** random.uniform(-4, -2)
    kx, ky = (
        2j * np.pi * np.array(np.meshgrid(fft.fftfreq(fine, 1 / fine), fft.rfftfreq(fine, 1 / fine), indexing="ij"))
    )
    squares = -(kx**2 + ky**2).real
    inverse, is_kept = (
        np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0),
        squares < (2 * np.pi * fine / 3) ** 2,
    )
    waves = fft.rfft2(random.standard_normal((fine, fine))) * (squares + 49) ** -1.25 * (squares > 0) * is_kept
    waves /= fft.irfft2(waves).std()

    def forcing(waves):
        u, v, w_x, w_y = fft.irfft2([ky * inverse * waves, -kx * inverse * waves, kx * waves, ky * waves])
        return -fft.rfft2(u * w_x + v * w_y) * is_kept

    w = fft.irfft2(evolve(waves, -nu * squares, forcing, 0.15, frames + 2, 10)[2:])[:, ::2, ::2]
    x, text = np.arange(count) / count, "w_t = nu*laplace(w) - psi_y*w_x + psi_x*w_y\n0 = laplace(psi) + w\n"
    data = {"w": with_noise(w, noise, random), "t": 0.15 * np.arange(frames), "x": x, "y": x}
    return Case(text + "x in [0, 1]\ny in [0, 1]\nperiodic x\nperiodic y\n", data, {"nu": nu})
