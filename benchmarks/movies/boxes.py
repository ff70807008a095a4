"""On the unit square, by cosine series and by finite volumes on a grid three times as fine as the data's."""

import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import splu

from movies import Case, with_noise

BOX = "x in [0, 1]\ny in [0, 1]\n"


def centres(count):
    return (np.arange(count) + 0.5) / count


def wavenumbers(count):
    return np.pi * np.hypot.outer(np.arange(count), np.arange(count))


def rough_amplitudes(count, length, random):
    """Of the cosines of a random field with a deviation of 1, whose spectrum falls as the fourth power."""
    amplitudes = random.standard_normal((count, count)) / (1 + (length * wavenumbers(count)) ** 2)
    return amplitudes / fft.idctn(amplitudes, norm="ortho").std()


def decay(seed, count=128, frames=100, noise=0.2):
    """A rough start that diffuses and fades."""
    random, t = np.random.default_rng(seed), np.linspace(0, 1, frames)
    D, k = 8.0 / count**2 * random.uniform(0.5, 1.5), random.uniform(0.2, 0.4)
    amplitudes, rates = rough_amplitudes(count, 2 / count, random), D * wavenumbers(count) ** 2 + k
    u = np.array([fft.idctn(amplitudes * np.exp(-rates * time), norm="ortho") for time in t])
    data = {"u": with_noise(u, noise, random), "t": t, "x": centres(count), "y": centres(count)}
    return Case(f"u_t = D*laplace(u) - k*u\n{BOX}no flux on boundary\n", data, {"D": D, "k": k})


def conduction_matrix(conductivity, is_held):
    """Minus div(k*grad) on square cells. The edge `is_held` at 0, or else insulated."""
    count = len(conductivity)
    steps = sparse.diags_array([-np.ones(count - 1), np.ones(count - 1)], offsets=[0, 1], shape=(count - 1, count))
    matrix, edge = 0, np.zeros(conductivity.shape)
    for axis in (0, 1):
        difference = sparse.kron(*[steps, sparse.eye_array(count)][:: 1 - 2 * axis])
        faces = 2 / (1 / np.delete(conductivity, 0, axis) + 1 / np.delete(conductivity, -1, axis))
        matrix = matrix + difference.T @ sparse.diags_array(faces.ravel()) @ difference
        np.moveaxis(edge, axis, 0)[[0, -1]] += 2 * is_held
    return (count**2 * (matrix + sparse.diags_array((edge * conductivity).ravel()))).tocsc()


def defect(seed, count=64, frames=20, noise=0.02):
    """A known pattern of heat spreads through a plate with a disc that conducts a third as well."""
    random, t, x = np.random.default_rng(seed), np.linspace(0, 1, frames), centres(3 * count)
    a, b = random.uniform(0.35, 0.65, 2)
    k = np.where(np.hypot.outer(x - a, x - b) < 0.15, 0.001, 0.003)
    u, matrix = [np.add.outer(np.cos(5 * np.pi * x), np.cos(4 * np.pi * x)).ravel()], conduction_matrix(k, False)
    half = matrix * t[1] / 8
    factors = splu((sparse.eye_array(len(u[0])) + half).tocsc(), "MMD_AT_PLUS_A")
    for _ in range(4 * (frames - 1)):
        u.append(factors.solve(u[-1] - half @ u[-1]))
    u = np.reshape(u[::4], (frames, len(x), -1))[:, 1::3, 1::3]
    text = f"u_t = div(k(x, y)*grad(u))\n{BOX}no flux on boundary\nu = cos(5*pi*x) + cos(4*pi*y) at t = 0\n"
    return Case(text, {"u": with_noise(u, noise, random), "t": t, "x": x[1::3], "y": x[1::3]}, {"k": k[1::3, 1::3]})


def darcy(seed, count=241, noise=0.05):
    """Pressures under a permeability of 3 or 12, by the sign of a smooth random field."""
    random, x = np.random.default_rng(seed), centres(3 * count)
    amplitudes = random.standard_normal((len(x), len(x))) / (9 + wavenumbers(len(x)) ** 2)
    amplitudes[0, 0] = 0
    a = np.where(fft.idctn(amplitudes, norm="ortho") > 0, 12.0, 3.0)
    p = splu(conduction_matrix(a, True), "MMD_AT_PLUS_A").solve(np.ones(a.size)).reshape(a.shape)[1::3, 1::3]
    data = {"p": with_noise(p, noise, random), "x": x[1::3], "y": x[1::3]}
    return Case(f"-div(a(x, y)*grad(p)) = 1\n{BOX}p = 0 on boundary\n", data, {"a": a[1::3, 1::3]})


def fitzhugh_nagumo(seed, count=128, frames=20, noise=0.05):
    """PDEBench's reaction and diffusion on [-1, 1]^2, some way into the patterns that grow from white noise."""
    random, (Du, Dv, k) = np.random.default_rng(seed), (1e-3, 5e-3, 5e-3)
    squares, step, fine = (wavenumbers(2 * count) / 2) ** 2, 0.01, 2 * count
    half = np.exp(-step / 2 * np.multiply.outer([Du, Dv], squares))
    amplitudes = np.pad(2 * random.standard_normal((2, count, count)), ((0, 0), (0, count), (0, count)))

    def reaction(state):
        return np.array([state[0] - state[0] ** 3 - k - state[1], state[0] - state[1]])

    # The cosines of the fine grid, at the centres of the data's pixels.
    reading = fft.idct(np.eye(fine), norm="ortho", axis=0)[0] / np.cos(np.pi * np.arange(fine) / (2 * fine))
    reading, found = reading * np.cos(np.pi * np.outer(centres(count), np.arange(fine))), []
    for number in range(1, 51 + 10 * (frames - 1)):
        state = fft.idctn(half * amplitudes, axes=(1, 2), norm="ortho")
        amplitudes = half * fft.dctn(
            state + step * reaction(state + step / 2 * reaction(state)), axes=(1, 2), norm="ortho"
        )
        found += [reading @ amplitudes @ reading.T] * (number >= 50 and number % 10 == 0)
    u, v = (with_noise(values, noise, random) for values in np.swapaxes(found, 0, 1))
    text = "u_t = Du*laplace(u) + u - u^3 - k - v\nv_t = Dv*laplace(v) + u - v\n"
    text += "x in [-1, 1]\ny in [-1, 1]\nno flux on boundary\n"
    x = 2 * centres(count) - 1
    return Case(text, {"u": u, "v": v, "t": 0.1 * np.arange(frames), "x": x, "y": x}, {"Du": Du, "Dv": Dv, "k": k})
