"""Which device a job runs on. torch loads only where a GPU could be used."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pdedsl.errors import InputError
from pdedsl.solve.backends.threads import core_count

if TYPE_CHECKING:
    import torch


# Estimates of where a GPU wins: nodes in a step, and node updates in all to repay its start-up. Its kernels pass
# through memory a dozen times for each of the CPU's one, so many cores outrun it at any size.
_NODES, _UPDATES, _MOST_CORES = 1e6, 5e10, 4


@dataclass(frozen=True)
class Placement:
    """A solve goes to a GPU where that should be faster. One that `insists` on a named GPU goes there anyway."""

    name: str
    insists: bool = False

    def device_for(self, nodes: int, rates: float) -> torch.device | None:
        is_large = nodes >= _NODES and nodes * rates >= _UPDATES and core_count() <= _MOST_CORES
        if self.name == "cpu" or not (is_large or (self.insists and self.name != "auto")):
            return None
        return device if (device := pick_device(self.name)).type == "cuda" else None


CPU = Placement("cpu")


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,4})?", name):
        raise InputError(f"--device is auto, cpu or cuda, not '{name}'")
    if name.startswith("cuda"):
        pick_device(name)


def pick_device(name: str) -> torch.device:
    """Under `torchrun`, each process of a machine takes its own GPU; with too few of them, `auto` takes none."""
    import torch

    gpus = 0 if name == "cpu" else torch.cuda.device_count() * torch.cuda.is_available()
    if name == "cpu" or (name == "auto" and gpus < int(os.environ.get("LOCAL_WORLD_SIZE", 1))):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= gpus:
        raise InputError(f"--device {name}: torch finds {f'only {gpus}' if gpus else 'no'} GPU{'s' * (gpus > 1)} here")
    return torch.device("cuda", index)
