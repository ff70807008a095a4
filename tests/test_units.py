"""Temperatures, angles and bare numbers mean the same whatever units the data come in."""

import math

import pytest

import pdedsl
from pdedsl.language.checker import check_family
from pdedsl.language.source import Context, Source
from pdedsl.language.units.spelling import conversion

COOLING = "lumped T; T_t = -k*(T - Ta); T = T0 at t = 0; "


def read(text, **headings):
    return check_family(Source(text.replace("; ", "\n"), context=Context(units=tuple(headings.items()))))


def at(formula, **values):
    return float(formula.subs({symbol: values[str(symbol)] for symbol in formula.free_symbols}))


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("(Tb - T)*Tb^3/1[K^3]", -50 * 300**3),
        ("(T - Tb)/Tb*(T - Tb)", 2500 / 300),
        ("(T - Tb) + ((T - 0[K])^2 - Tb^2)/1[K]", 50 + 350**2 - 300**2),
        ("(T + Tb)/2*(T - Tb)/1[K]", 325 * 50),
        ("(T - 20[degC] - 5[K])", 51.85),
        ("(T - Tb - 5[degC])*(T - Tb)/1[K]", 45 * 50),
        ("max(T - Tb, 0) + where(T > Tb + 49[K], 1[K], 0)", 51),
        ("(T - 0[degC])", 76.85),
    ],
)
def test_a_rate_is_the_same_on_every_scale(rate, expected):
    for scale, T, degree in (("K", 350, 1), ("degC", 76.85, 1), ("degF", 170.33, 5 / 9)):
        (field,) = read(f"lumped T; 1[s]*T_t = {rate}; Tb = 300[K]", t="s", T=scale).fields
        assert at(field.rate, T=T) * degree == pytest.approx(expected), scale


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("((T + 273.15)^2 - Tb^2)/1[K] + (T - Tb)", 350**2 - 300**2 + 50),
        ("(T + 273.15[K])^2/1[K]", 350**2),
        ("(T + 273.15 - Tb)", 50),
        ("(T - Tb + 273.15)", 50),
        ("(T - 20)", 56.85),
        ("(T - Tb - 5)*(T - Tb)/1[K]", 45 * 50),
        ("a*T - a*b", 2 * 73.85),
        ("-a*T", -2 * 76.85),
        ("1[K]*exp(0.01[1/degC]*T)", math.exp(0.7685)),
        ("a*T + b", 2 * 76.85 + 3),
        ("(T - (20[degC] + 5[degC]*sin(t/1[s])))", 56.85 - 5 * math.sin(1)),
        ("1[K]*exp(-a/(T + 273.15))", math.exp(-2 / 350)),
    ],
)
def test_what_is_written_for_celsius_keeps_its_meaning(rate, expected):
    (field,) = read(f"lumped T; 1[s]*T_t = {rate}; Tb = 300[K]", t="s", T="degC").fields
    assert at(field.rate, T=76.85, a=2, b=3, t=1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("80[degC]*sin(x/1[m])", 80 * math.sin(1)),
        ("80*x/1[m]", 80),
        ("300[K] + 2[K/m]*x", 28.85),
        ("300[K] - 273.15", 26.85),
    ],
)
def test_a_start_is_on_the_scale_of_the_data(start, expected):
    family = read(f"T_t = D*T_xx - (v*T)_x; T = {start} at t = 0; T = 0 on boundary; x in [0, 2[m]]", T="degC")
    assert at(family.starts[0].value, x=1) == pytest.approx(expected)


def test_derived_temperatures_are_absolute():
    text = COOLING + "unknown k, Ta [K], T0 [K]; mid = (Ta + T0)/2; ratio = T0/Ta; S = 2[J/K]*log(T0/Ta)"
    family = read(text, t="s", T="degC")
    found = {name: at(value, Ta=300, T0=360) for name, value in family.derived}
    assert found == pytest.approx({"mid": 330, "ratio": 1.2, "S": 2 * math.log(1.2)})
    assert at(family.starts[0].value, T0=360) == pytest.approx(86.85)
    family = read(COOLING + "unknown k [1/s], Ta, T0; drop = T0 - Ta; hot = T0 + 273.15; room = 25[degC]", T="degC")
    units = [family.units[name] for name in ("Ta", "T0", "drop", "hot", "room")]
    assert units == ["degC", "degC", "delta_degC", "K", "degC"]


def test_a_weighted_mean_and_a_measured_difference_need_no_zero():
    family = read(COOLING + "mix = (2[kg]*T + 1[kg]*Ta)/3[kg]; rise = T - Ta", T="degC", rise="degC")
    found = {entry.name: at(entry.formula, T=50, Ta=20) for entry in family.quantities}
    assert found == pytest.approx({"mix": 40, "rise": 30}) and family.units["mix"] == "degC"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lumped g; g_t = -2[1/K/s]*Temp*g; Temp = 25[degC]", r"(?s):2:.*Temp \+ 273.15"),
        ("lumped g; g_t = -2[1/K/s]*Temp*g; given Temp", "its zero matters"),
        (COOLING + "unknown k [1/s], Ta, T0; ratio = T0/Ta", "its zero matters"),
        (COOLING + "unknown k [1/s], Ta, T0; after = T0*2^0.4", "its zero matters"),
        ("lumped T; T_t = k*Tb - k*T; Tb = 300[K]", "its zero matters"),
        ("lumped T; T_t = -k*(T - Ta); T = 300[K] + dT at t = 0", "a temperature or a difference"),
        ("lumped T; T_t = -k*(T - Ta); T = 2[J]/C at t = 0; unknown k, Ta, C [J/K]", "its zero is not clear"),
        ("lumped y; y_t = f*2[mm]; y = 0[mm] at t = 0; unknown f [rpm]", "a turn may count as 1"),
    ],
)
def test_what_has_two_readings_is_refused(text, words):
    with pytest.raises(pdedsl.InputError, match=words):
        read(text, t="s", T="degC", Temp="degC")


def test_bare_numbers_in_derived_values_go_with_the_declared_units():
    text = "lumped c; c_t = -k*c; c = c0 at t = 0; unknown k [1/s], c0 [M]; "
    family = read(text + "tau = 1/k; hourly = k*3600; left = exp(-k*600); mass = c0*180", t="min", c="mM")
    found = {name: at(value, k=1e-3, c0=2) for name, value in family.derived}
    assert found == pytest.approx({"tau": 1000, "hourly": 3.6, "left": math.exp(-0.6), "mass": 360})
    assert any("tau is in s" in note for note in family.notes)


@pytest.mark.parametrize(
    ("angle", "unit", "value"),
    [
        ("2*pi*a*t", "rpm", 60 / math.tau),
        ("6.2832*a*t", "rpm", 60 / math.tau),
        ("a*t", "rpm", 60 / math.tau),
        ("2*a*t", "rpm", 30 / math.tau),
        ("2*pi*a*t", "Hz", 1 / math.tau),
        ("a", "deg", math.degrees(1)),
        ("2*a", "deg", math.degrees(0.5)),
        ("a + 30", "deg", math.degrees(1) - 30),
        ("2*pi*1[Hz]*t + a", "deg", math.degrees(1)),
        ("pi*a/180", "deg", math.degrees(1)),
    ],
)
def test_an_angle_becomes_radians_once(angle, unit, value):
    family = read(f"lumped y; y_t = 1[V/s]*sin({angle}); unknown a [{unit}] in [0, 360]", t="s", y="V")
    assert at(family.fields[0].rate, a=value, t=1) == pytest.approx(math.sin(1), rel=1e-5)
    assert family.units["a"] == unit and family.unknowns[0].upper == pytest.approx(360)


def test_a_phase_in_degrees_leaves_the_frequency_alone():
    family = read("lumped y; y_t = 1[V/s]*sin(2*pi*f*t + a); y = 0[V] at t = 0; unknown f in [0, 9], a [deg]")
    assert at(family.fields[0].rate, f=2, t=0.1, a=30) == pytest.approx(math.sin(0.4 * math.pi + math.pi / 6))


def test_a_pendulum_may_be_measured_in_degrees():
    text = "lumped a; a_tt = -9[m/s^2]/L*sin(a) - g*a_t; unknown L [m], g in [0, 1]"
    family = read(text, t="s", a="deg")
    assert at(family.fields[0].rate, a=30, a_t=10, L=1, g=0.5) == pytest.approx(-math.degrees(4.5) - 5)
    assert family.units["g"] == "1/s"


def test_a_column_of_speeds_counts_turns():
    pairs = [("rpm", "Hz"), ("rpm", "1/min"), ("rpm", "rad/s"), ("Hz", "rad/s"), ("1/s", "rad/s"), ("deg", "rad")]
    factors = [conversion(*pair)[0] for pair in pairs]
    assert factors == pytest.approx([1 / 60, 1, math.tau / 60, math.tau, 1, math.pi / 180])
