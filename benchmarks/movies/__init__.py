"""Large data sets from solvers that share no code with pdedsl. Each maker takes a seed, and gives a `Case`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    text: str
    data: dict
    # Constants, and maps on the data's own points.
    truth: dict


def with_noise(values, share, random):
    return values + share * values.std() * random.standard_normal(values.shape)
