"""Riemann problems, each ended before a wave meets a boundary or another wave."""

import numpy as np
from scipy.optimize import brentq

from exact.dice import short, write


def ray(x, t):
    """x/t. At t = 0 it is huge, which gives the start."""
    return x / np.maximum(t, 1e-100)


def burgers_jump(before, after, speed):
    return np.where(speed < (before + after) / 2, before, after) if before > after else np.clip(speed, before, after)


def burgers(dice):
    """One jump behind an inflow, or two on a ring, where a fan may pass through zero speed."""
    is_periodic = dice.pick(False, True)
    fastest = dice.uniform(0.08, 0.22) * (1 if is_periodic else 3) * dice.length / dice.duration
    states = short(fastest), short(fastest * dice.uniform(-1 if is_periodic else 0.05, 0.7))
    sign = dice.sign()
    before, after = (sign * state for state in states[:: dice.sign()])
    if is_periodic:
        first, second = dice.at(0.25), dice.at(0.75)
        boundary, condition = "periodic x", f"{first} < x < {second}"
    else:
        first, second = dice.at(0.5 - 0.25 * sign), dice.at(10)
        boundary = f"u = {before} at x = {dice.left}" if sign > 0 else f"u = {after} at x = {dice.right}"
        condition = f"x > {first}"
    equation = dice.pick("u_t + (u^2/2)_x = 0", "u_t + u*u_x = 0")
    text = write(equation, dice.space, dice.time, boundary, f"u = where({condition}, {after}, {before}) at t = 0")

    def exact(t, x):
        waves = burgers_jump(before, after, ray(x - first, t)), burgers_jump(after, before, ray(x - second, t))
        return {"u": np.where(x < (first + second) / 2, *waves)}

    return text, exact


def waterflood(dice):
    """Buckley and Leverett: a fan from the inflow, which ends in a shock at Welge's tangent."""
    ratio, (low, high) = dice.log(0.03, 10), dice.pick((0, 1), (dice.uniform(0.05, 0.3), dice.uniform(0.7, 0.95)))

    def slope(e):
        return 2 * ratio * e * (1 - e) / (e**2 + ratio * (1 - e) ** 2) ** 2 / (high - low)

    tangent = np.sqrt(ratio / (1 + ratio))
    speed = short(dice.uniform(0.3, 0.9) * dice.length / dice.duration / slope(tangent))
    text = write(
        "s_t + (v*e^2/(e^2 + M*(1 - e)^2))_x = 0",
        f"e = (s - {low})/({high} - {low})" if low else "e = s",
        dice.space,
        dice.time,
        f"s = {high} at x = {dice.left}",
        f"s = {low} at t = 0",
        v=speed,
        M=ratio,
    )

    def exact(t, x):
        wanted, below, above = ray(x - dice.left, t) / speed, tangent, 1.0
        for _ in range(45):
            middle = (below + above) / 2
            is_fast = slope(middle) > wanted
            below, above = np.where(is_fast, middle, below), np.where(is_fast, above, middle)
        return {"s": low + (high - low) * below * (wanted < slope(tangent)) * (t > 0)}

    return text, exact


def cubic_flux(dice):
    """A shock to minus half of the left state, with a fan attached to it."""
    before = dice.sign() * dice.size
    after, jump = short(-before * dice.uniform(0.6, 1.5)), dice.at(dice.uniform(0.1, 0.3))
    factor = short(dice.uniform(0.3, 0.65) * dice.length / dice.duration / (3 * after**2))
    start = f"u = where(x < {jump}, {before}, {after}) at t = 0"
    text = write("u_t + (a*u^3)_x = 0", dice.space, dice.time, f"u = {before} at x = {dice.left}", start, a=factor)

    def exact(t, x):
        square = ray(x - jump, t) / (3 * factor)
        return {"u": np.where(square < before**2 / 4, before, np.sign(after) * np.sqrt(np.clip(square, 0, after**2)))}

    return text, exact


def dam(dice, ratio):
    """Stoker's solution, or Ritter's where the depth downstream, `ratio` times that upstream, is 0."""
    gravity, deep = dice.pick(1.0, 9.81, 32.2, 981.0), dice.log(1e-2, 1e2)
    shallow, celerity = short(ratio * deep), np.sqrt(gravity * deep)
    place, direction = dice.at(dice.uniform(0.45, 0.55)), dice.sign()
    duration = short(dice.uniform(0.1, 0.21) * dice.length / celerity)
    depth = "h" if shallow else f"max(h, {short(1e-10 * deep)})"
    text = write(
        "h_t + q_x = 0",
        f"q_t + (q^2/{depth} + g*h^2/2)_x = 0",
        dice.space,
        f"t in [0, {duration}], {dice.frames} frames",
        "q = 0 on boundary",
        f"h = where(x {'<' if direction > 0 else '>'} {place}, {deep}, {shallow}) at t = 0",
        "q = 0 at t = 0",
        g=gravity,
    )

    def flow(h):
        return 2 * (celerity - np.sqrt(gravity * h))

    def mismatch(h):
        return flow(h) - (h - shallow) * np.sqrt(gravity * (h + shallow) / (2 * h * shallow))

    middle = brentq(mismatch, shallow, deep, xtol=1e-14 * deep) if shallow else 0
    front = middle * flow(middle) / (middle - shallow) if shallow else 2 * celerity

    def exact(t, x):
        speed = direction * ray(x - place, t)
        h = np.clip((2 * celerity - np.clip(speed, -celerity, front)) ** 2 / (9 * gravity), middle, deep)
        return {"h": np.where(speed < front, h, shallow), "q": direction * h * flow(h) * (speed < front)}

    return text, exact


def wet_dam(dice):
    return dam(dice, dice.log(0.003, 0.7))


def dry_dam(dice):
    return dam(dice, 0)


def langmuir(dice):
    """A column that is loaded, which makes a shock, or washed, which makes a fan."""
    affinity, henry, is_loaded = short(dice.log(0.1, 30) / dice.size), dice.log(0.3, 100), dice.pick(False, True)
    retarded = 1 + henry / (1 + affinity * dice.size) ** (1 if is_loaded else 2)
    speed = short(dice.uniform(0.3, 0.9) * retarded * dice.length / dice.duration)
    feed, start = (dice.size, 0) if is_loaded else (0, dice.size)
    text = write(
        "(c + q(c))_t + v*c_x = 0",
        "q(c) = H*c/(1 + K*c)",
        dice.space,
        dice.time,
        f"c = {feed} at x = {dice.left}",
        f"c = {start} at t = 0",
        v=speed,
        H=henry,
        K=affinity,
    )

    def exact(t, x):
        delay = speed * t / np.maximum(x - dice.left, 1e-100)
        if is_loaded:
            return {"c": feed * (delay > retarded)}
        return {"c": (np.sqrt(henry / (np.clip(delay, retarded, 1 + henry) - 1)) - 1) / affinity}

    return text, exact


KINDS = (burgers, waterflood, cubic_flux, wet_dam, dry_dam, langmuir)
