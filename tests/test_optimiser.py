"""The optimiser on curves, against SciPy and linear algebra; the Jacobian against closed forms."""

import numpy as np
import pytest
from scipy.optimize import least_squares, lsq_linear

from pdedsl.api.inputs import aligned, read_for
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import Heads
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.normal import Normal, Sharing
from pdedsl.estimate.optimise.gauss_newton import Optimum, minimise
from pdedsl.estimate.optimise.priors import Prior
from pdedsl.estimate.optimise.refinement import forward_model
from pdedsl.language.family import Unknown
from pdedsl.language.load import load_family

T, NOISE = np.linspace(0, 4, 60), 0.01


class Curves:
    """Least squares of `curve(*unknowns)` against each row of `data`."""

    longest_step = 4.0

    def __init__(self, curve, data, *unknowns):
        self.curve, self.data, shape = curve, np.atleast_2d(data), (len(np.atleast_2d(data)), 1)
        self.prior = Prior.of(Heads(unknowns, {}, {unknown.name: 1.0 for unknown in unknowns}), shape[0])
        self.variance, self.counts = np.full(shape, NOISE**2), np.full(shape, float(self.data.shape[1]))
        self.absorbed = np.zeros(shape)
        self.stated, self.least_variance, self.resolution = np.full(shape, np.nan), np.zeros(shape), np.zeros(shape)

    def residuals(self, unknowns, rows):
        return self.data[rows] - [self.curve(*values) for values in unknowns]

    def squares(self, unknowns, rows):
        return (self.residuals(unknowns, rows) ** 2).sum(axis=1, keepdims=True)

    def linearise(self, unknowns, rows):
        nudges = 1e-30j * np.eye(unknowns.shape[1])
        jacobian = np.array([[self.curve(*(values + nudge)).imag / 1e-30 for nudge in nudges] for values in unknowns])
        return Normal.of(jacobian[:, None], self.residuals(unknowns, rows)[:, None])

    def sharpen(self, rows):
        return np.zeros(len(rows), bool)

    def best(self, *guess, **options):
        optimum = Optimum.at(self, np.tile(np.array(guess, float), (len(self.data), 1)))
        minimise(self, optimum, np.arange(len(self.data)), **options)
        return optimum


def noisy(values, seed=0):
    return values + NOISE * np.random.default_rng(seed).standard_normal(np.shape(values))


def decay(a, k):
    return a * np.exp(-k * T)


@pytest.mark.parametrize("guess", [(1, 1), (1e-3, 1e-3), (300, 20)])
def test_each_row_reaches_scipys_minimum_from_afar(guess):
    data = noisy([decay(2, 0.7), decay(0.5, 3), decay(9, 0.05)])
    optimum = Curves(decay, data, Unknown("a"), Unknown("k", lower=0)).best(*guess)
    assert optimum.converged.all()
    for found, values in zip(optimum.unknowns, data, strict=True):
        reference = least_squares(lambda p, values=values: decay(*p) - values, [values[0], 1], xtol=1e-12)
        errors = NOISE * np.sqrt(np.diag(np.linalg.inv(reference.jac.T @ reference.jac)))
        assert (abs(found - reference.x) < 0.2 * errors).all()


def test_bounds_give_the_constrained_minimum_and_not_the_clipped_one():
    design = np.stack([np.ones_like(T), T, T**2], axis=1)
    data = noisy(design @ [1, 2, -0.3])
    curves = Curves(lambda *p: design @ p, data, Unknown("a"), Unknown("b", upper=1.5), Unknown("c"))
    optimum, reference = curves.best(0, 0, 0), lsq_linear(design, data, (-np.inf, [np.inf, 1.5, np.inf]))
    np.testing.assert_allclose(optimum.unknowns[0], reference.x, atol=2e-3)
    assert optimum.at_bounds(curves.prior, np.arange(1)).tolist() == [[False, True, False]]


def test_a_shared_unknown_is_fitted_to_all_rows_at_once():
    data = noisy([decay(2, 0.7), decay(0.1, 0.9)])
    found = Curves(decay, data, Unknown("a"), Unknown("k", shared=True)).best(1, 1).unknowns
    a, b, k = least_squares(lambda p: (data - [decay(p[0], p[2]), decay(p[1], p[2])]).ravel(), [1, 1, 1]).x
    np.testing.assert_allclose(found, [[a, k], [b, k]], atol=5e-4)


def test_a_held_unknown_stays():
    data = noisy(decay(2, 0.7))
    a, k = Curves(decay, data, Unknown("a"), Unknown("k")).best(1, 0.5, held=np.array([False, True])).unknowns[0]
    assert k == 0.5 and a == pytest.approx(data @ decay(1, k) / (decay(1, k) @ decay(1, k)), abs=1e-3)


def test_a_step_to_where_the_model_fails_is_taken_back():
    def curve(a, k):
        return decay(a, k) * (np.nan if np.real(k) < 0.6 else 1)

    optimum = Curves(curve, noisy(decay(2, 0.7)), Unknown("a"), Unknown("k")).best(1, 3)
    assert optimum.converged.all() and optimum.unknowns[0] == pytest.approx([2, 0.7], abs=0.01)


def test_eliminating_shared_unknowns_equals_solving_the_whole_system():
    random = np.random.default_rng(0)
    jacobians, residuals = random.standard_normal((3, 20, 3)), random.standard_normal((3, 20))
    places, whole = [[0, 1, 2], [3, 1, 4], [5, 1, 6]], np.zeros((3, 20, 7))
    for row, own in enumerate(places):
        whole[row][:, own] = jacobians[row]
    whole = whole.reshape(60, 7)
    normal = Normal.of(jacobians.swapaxes(1, 2), residuals)
    solution, covariance = Sharing(np.array([False, True, False]), 3).solve(normal.matrix, normal.gradient)
    np.testing.assert_allclose(solution, np.linalg.lstsq(whole, residuals.ravel())[0][places], atol=1e-9)
    np.testing.assert_allclose(covariance, [np.linalg.inv(whole.T @ whole)[np.ix_(p, p)] for p in places], atol=1e-9)


@pytest.mark.parametrize("D, k", [(0.1, 0.5), (1e-3, 2.0), (0.3, 0.0)])
def test_the_jacobian_is_the_derivative_of_the_closed_form(D, k):
    t, x = np.linspace(0, 1, 11)[1:, None], np.linspace(0.1, 0.9, 7)
    u = np.exp(-(D * np.pi**2 + k) * t) * np.sin(np.pi * x)
    family = load_family("u_t = D*u_xx - k*u\nx in [0, 1]\nu = 0 on boundary\nu = sin(pi*x) at t = 0")
    experiment = Experiment(*aligned(family, read_for(family, {"u": u, "t": t[:, 0], "x": x}, {})), {})
    forward, unknowns, which = forward_model(Latents(experiment, 1)), np.array([[D, k]]), np.arange(1)
    forward.use_grid_for(unknowns, which, 1e-5, True)
    np.testing.assert_allclose(forward.predict(unknowns, which)[0, 0], u.ravel(), atol=1e-4)
    exact = np.stack([-(np.pi**2) * t * u, -t * u], axis=-1).reshape(-1, 2)
    np.testing.assert_allclose(forward.jacobian(unknowns, which)[0, 0], exact, rtol=2e-3)
