"""The Cramér-Rao bound, with a standard normal prior on the latents and none on the constants."""

import numpy as np

STEP = 1e-3  # Far above the solver's tolerance, whose share of a difference would pass for information.


def derivatives(model, predict):
    """Of `predict(p)`, along a last axis: by each constant's logarithm, then by each latent."""
    truth, columns = model.parameters, []
    for name in model.constants:
        up, down = (predict(truth | {name: truth[name] * np.exp(step)}) for step in (STEP, -STEP))
        columns.append((up - down) / (2 * STEP))
    centre = predict(truth)
    for name, weights in model.latents.items():  # Most enter linearly, so one side will do.
        columns += [(predict(truth | {name: weights + step}) - centre) / STEP for step in STEP * np.eye(len(weights))]
    return np.stack(columns, axis=-1)


def whitened_jacobian(model, layout, whiten, input_sigma):
    """Rows for the field's samples, then for a measured input's, then for the prior."""
    slopes = derivatives(model, lambda p: model.solution(p)(*layout))
    size = slopes.shape[-1]
    rows = [whiten(slopes).reshape(-1, size)]
    if model.measured_input:
        rows.append(derivatives(model, lambda p: model.measured_input(p, layout.times)) / input_sigma)
    rows.append(np.eye(size)[len(model.constants) :])
    return np.vstack(rows)


def relative_bounds(model, jacobian):
    """Each constant's least standard deviation, as a share of its value."""
    _, singular, directions = np.linalg.svd(jacobian, full_matrices=False)
    deviations = np.linalg.norm(directions / np.maximum(singular, 1e-12)[:, None], axis=0)
    return dict(zip(model.constants, deviations.tolist(), strict=False))


def unexplained(jacobian, whitened):
    """The length of what no change of the parameters can absorb of a small whitened difference, in deviations."""
    target = np.pad(whitened.ravel(), (0, len(jacobian) - whitened.size))
    return float(np.linalg.norm(target - jacobian @ np.linalg.lstsq(jacobian, target)[0]))
