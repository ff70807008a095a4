"""Problems that a plain solver gets silently wrong, against exact solutions."""

import numpy as np
import pytest
from exact import KINDS
from hard_solves import solve
from scipy import integrate, optimize, special

import pdedsl

LOAM = """
Se(h) = (1 + max(-0.036*h, 0)^1.56)^(1/1.56 - 1)
theta(h) = 0.078 + 0.352*Se(h)
K(h) = 24.96*sqrt(Se(h))*(1 - (1 - Se(h)^(1.56/0.56))^(0.56/1.56))^2
theta(h)_t = (K(h)*(h_z + 1))_z
z in [0, 100], 100 cells
t in [0, 1], 11 frames
h = -300 at t = 0
K(h)*(h_z + 1) = 1 at z = 100
K(h)*(h_z + 1) = 0 at z = 0
"""


def solved(*lines, **options):
    data = pdedsl.simulate("\n".join(lines), **options).isel(signal=0)
    assert data.signal_status == "ok"
    return data


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=list(KINDS))
def test_the_reported_error_covers_the_true_one(seed):
    outcome = solve(seed)
    assert outcome.status == "ok" and outcome.ratio <= 3 and outcome.true < 0.1, str(outcome)


def test_rain_on_a_dry_loam_is_conserved():
    theta = 0.078 + 0.352 * (1 + abs(0.036 * (data := solved(LOAM)).h) ** 1.56) ** (1 / 1.56 - 1)
    assert (theta.sum("z") - theta[0].sum()).values == pytest.approx(data.t.values, abs=1e-10)


def test_a_pulse_that_sorbs_without_limit_at_zero_is_conserved():
    data = solved(
        "A(c) = c + 2*c^0.5",
        "A(c)_t = 0.01*c_xx - c_x",
        "x in [0, 10], 200 cells",
        "t in [0, 4], 5 frames",
        "c - 0.01*c_x = where(t < 1, 1, 0) at x = 0",
        "c_x = 0 at x = 10",
        "c = 0 at t = 0",
    )
    assert (0.05 * (data.c + 2 * data.c.clip(0) ** 0.5).sum("x")).values[1:] == pytest.approx(1, rel=1e-6)


def test_cooling_does_not_step_over_a_latent_heat():
    capacity = "where(-0.05 < T < 0, 1600, 1)*T_t = 0.01*T_xx - 10"
    data = solved(capacity, "x in [0, 1]", "t in [0, 12], 5 frames", "T = 20 at t = 0", "no flux on boundary")
    assert data["T"].values[:, 0] == pytest.approx([20, -10 / 1600, -40 / 1600, -70 / 1600, -20.05], abs=1e-3)


def test_a_saturating_uptake_stops_at_zero():
    uptake = "c_t = 0.01*c_xx - c/(1e-4 + c)"
    data = solved(uptake, "x in [0, 1]", "t in [0, 3], 7 frames", "c = 1.2 at t = 0", "no flux on boundary")
    assert data.c.values[:, 0] == pytest.approx(np.maximum(1.2 - data.t.values, 0), abs=1e-3)


@pytest.mark.parametrize(
    "lines",
    [
        ("h_t + (h*(1 - h))_x = 0", "h = 0.4 at t = 0"),
        ("h_t = 0.001*h_xx - h_x", "h = 0.4 at t = 0"),
        ("h_t + q_x = 0", "q_t + (q^2/h + 5*h^2)_x = 0", "h = where(x < 0.4, 1, 0) at t = 0", "q = 0 at t = 0"),
    ],
    ids=["traffic", "settling", "dry bed"],
)
def test_nothing_passes_a_wall(lines):
    data = solved(*lines, "x in [0, 1], 100 cells", "t in [0, 1], 6 frames", "no flux on boundary")
    assert data.h.mean("x").values == pytest.approx(0.4, rel=1e-7)
    assert data.h.min() > -1e-6 and data.h[-1, -1] > 0.1


def test_a_flux_condition_belongs_to_the_field_that_is_carried():
    text = "p_t = (p_x + p*V_x)_x\nV_xx = -p\nx in [0, 1]\nV = x on boundary\n{} = 0 on boundary\np = 1 at t = 0"
    assert pdedsl.check(text.format("V_x*p + p_x")).text == pdedsl.check(text.format("p_x + p*V_x")).text


def test_a_declared_grid_that_misses_a_narrow_source_says_so():
    source = "u_t = 0.1*u_xx + 1e4*exp(-((x - 0.3137)/1e-4)^2)"
    data = solved(source, "x in [0, 1], 32 cells", "t in [0, 1], 5 frames", "u = 0 on boundary", "u = 0 at t = 0")
    assert data.attrs["solver_error"] > 0.5


def test_a_solution_that_blows_up_is_still_reported():
    text = "u_t = 0.01*u_xx + u^2\nx in [0, 1]\nt in [0, 2], 5 frames\nno flux on boundary\nu = 1 at t = 0"
    assert pdedsl.simulate(text).signal_status == "blew_up"


def test_the_far_end_of_a_pumping_test_costs_nothing():
    well = "2e-4*s_t = 5e-3*laplace(s)\nr in [0.1, {0}], cylinder\ns = 0 at r = {0}\n-2*pi*r*5e-3*s_r = 0.02 at r = 0.1"
    runs = [solved(well.format(end), "t in [0, 3600], 7 frames", "s = 0 at t = 0") for end in (2000, 20000, "inf")]
    nodes = [int(data.attrs["solver"].split(", ")[-1].split()[0]) for data in runs]
    assert max(nodes) <= 2 * min(nodes) <= 1024
    for data in runs:
        theis = 0.02 / (4 * np.pi * 5e-3) * special.exp1(data.r.values**2 * 0.01 / 3600)
        assert data.s.values[-1] == pytest.approx(theis, abs=2e-3)


def test_steady_advection_does_not_oscillate_on_a_coarse_grid():
    data = solved("u_x = 1e-3*u_xx", "x in [0, 1], 20 cells", "u = x on boundary")
    assert (np.diff(data.u) >= -1e-12).all() and abs(data.u[:-2]).max() < 1e-2


def test_a_steady_saturating_uptake_stays_on_its_own_side_of_the_pole():
    data = solved("c_xx = 20*c/(0.05 + c)", "x in [0, 1]", "c = 1 at x = 1", "c_x = 0 at x = 0")

    def shot(log_centre):
        start = [np.exp(log_centre), 0]
        rate = lambda x, y: [y[1], 20 * y[0] / (0.05 + y[0])]  # noqa: E731
        return integrate.solve_ivp(rate, (0, 1), start, rtol=1e-9, atol=1e-20, dense_output=True).sol

    exact = shot(optimize.brentq(lambda value: shot(value)(1)[0] - 1, -25, 0))(data.x.values)[0]
    assert data.c.values == pytest.approx(exact, abs=1e-4)


def test_a_steady_slab_that_is_held_by_radiation_alone():
    wall = "-200*T_x = 5.67e-8*(T^4 - 300^4) at x = 0.01"
    data = solved("200*T_xx + 1e6 = 0", "x in [0, 0.01]", "T_x = 0 at x = 0", wall)
    exact = (1e4 / 5.67e-8 + 300**4) ** 0.25 + 2500 * (1e-4 - data.x.values**2)
    assert data["T"].values == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize(
    ("lines", "exact"),
    [
        (("u_xx = 48*sqrt(u)", "u = 1 at x = 0", "u_x = 0 at x = 1"), lambda x: np.maximum(1 - 2 * x, 0) ** 4),
        (("(abs(u_x)*u_x)_x = -1", "u = 0 at x = 0", "u_x = 0 at x = 1"), lambda x: 2 / 3 * (1 - (1 - x) ** 1.5)),
        (("(u^(5/3))_x = 1", "u = 0 at x = 0"), lambda x: x**0.6),
    ],
    ids=["dead core", "power law", "runoff"],
)
def test_a_steady_equation_that_degenerates(lines, exact):
    data = solved(*lines, "x in [0, 1]")
    assert data.u.values == pytest.approx(exact(data.x.values), abs=2e-3)


def test_a_steady_rate_that_switches_at_a_level_is_not_taken_for_a_linear_one():
    text = "c_xx = where(c > 0, 10, 0)\nx in [0, 1], 32 cells\nc = 1 at x = 0\nc_x = 0 at x = 1"
    assert not (pdedsl.simulate(text).c < -0.01).any()


@pytest.mark.parametrize(
    ("capacity", "stored"), [("1 + 10/(1 + 5*c)^2", 1 + 10 / 6), ("1 + 6*c*(1 - c)^3 + 4*(1 - c)", 3.3)]
)
def test_a_front_moves_by_what_its_capacity_stores(capacity, stored):
    column = ("x in [0, 1], 200 cells", "t in [0, 2], 3 frames", "c = 1 at x = 0", "c = 0 at t = 0")
    assert solved(f"({capacity})*c_t + c_x = 0", *column).c[-1].mean() == pytest.approx(2 / stored, abs=0.01)


def test_a_lorentzian_capacity_holds_its_latent_heat():
    capacity = "(1 + 2e4/(1 + (T/0.002)^2)^2)*T_t = 0.01*T_xx - 10"
    data = solved(capacity, "x in [0, 1]", "t in [0, 12], 3 frames", "T = 20 at t = 0", "no flux on boundary")
    assert data["T"].values[-1] == pytest.approx(-100 + 20 * np.pi, abs=0.01)


def test_rain_enters_a_soil_whose_laws_are_written_with_where():
    data = solved(
        "theta(s) = where(s < 0, 0.4*exp(0.1*s), 0.4)",
        "K(s) = where(s < 0, 25*exp(0.1*s), 25)",
        *LOAM.replace("-300", "-150").splitlines()[4:],
    )
    assert (0.4 * np.exp(0.1 * data.h)).sum("z").values == pytest.approx(data.t.values, abs=1e-4)


def test_ponding_of_no_depth_keeps_a_loam_at_the_cusp_of_its_conductivity():
    data = solved(LOAM.replace("K(h)*(h_z + 1) = 1", "h = 0").replace("[0, 1],", "[0, 0.4],"))
    # Gravity alone would bring 10 cm, which wets the upper 38 cm.
    assert abs(data.h[-1, -15:]).max() < 0.1 and data.h[-1, -38] > -50 and data.h[-1, 0] < -200


@pytest.mark.parametrize("diffusion", ["(u^2*u_x)_x", "(u^3)_xx/3"])
def test_a_stated_flux_enters_a_medium_that_cannot_yet_conduct(diffusion):
    ends = ("-u^2*u_x = 1 at x = 0", "no flux at x = 3")
    data = solved(f"u_t = {diffusion}", "x in [0, 3], 60 cells", "t in [0, 1], 5 frames", "u = 0 at t = 0", *ends)
    assert (3 * data.u.mean("x")).values == pytest.approx(data.t.values, abs=1e-6)


def test_a_wall_stops_the_velocity_of_a_flow_that_is_written_in_it():
    flow = ("h_t + (h*u)_x = 0", "(h*u)_t + (h*u^2 + h^2/2)_x = 0", "h = 1 + 1e-4*cos(pi*x) at t = 0", "u = 0 at t = 0")
    data = solved(*flow, "x in [0, 1], 64 cells", "t in [0, 1], 3 frames", "no flux on boundary")
    assert data.h.values[-1] == pytest.approx(1 - 1e-4 * np.cos(np.pi * data.x.values), abs=2e-6)


def test_a_soil_that_is_written_with_its_capacity_conserves_its_water():
    capacity = "where(h < 0, 0.352*0.56*0.036*abs(0.036*h)^0.56*(1 + abs(0.036*h)^1.56)^(1/1.56 - 2), 0)*h_t"
    assert solved(LOAM.replace("theta(h)_t", capacity)).h.values == pytest.approx(solved(LOAM).h.values, rel=1e-3)


@pytest.mark.parametrize(
    ("peak", "heat"),
    [("where(abs(T) < 0.05, 500*(1 + cos(20*pi*T)), 0)", 50), ("where(T < -1e-3, 5e-5*abs(T)^(-3), 0)", 25)],
)
def test_other_peaks_of_a_capacity_hold_their_latent_heat(peak, heat):
    rest = ("x in [0, 1]", "t in [0, 12], 3 frames", "T = 20 at t = 0", "no flux on boundary")
    assert solved(f"(1 + {peak})*T_t = 0.01*T_xx - 10", *rest)["T"].values[-1] == pytest.approx(heat - 100, abs=0.01)


def test_a_narrow_beam_on_the_axis_of_a_cylinder():
    rod = ("r in [0, 0.3], cylinder", "t in [0, 100], 3 frames", "T = 0 at t = 0", "T = 0 at r = 0.3")
    data = solved("T_t = 1e-5*laplace(T) + 1e3*exp(-r^2/1e-8)", *rod)
    squares = data.r.values**2
    exact = 0.25 * (special.exp1(squares / (1e-8 + 4e-3)) - special.exp1(squares / 1e-8))
    assert data["T"].values[-1] == pytest.approx(exact, abs=1e-3)
