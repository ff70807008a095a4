"""The state of an unfinished training run, as one safetensors file."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from pdedsl.data.output.atomic import atomic_path
from pdedsl.errors import InputError
from pdedsl.learn.distributed import ProcessGroup
from pdedsl.progress import log

Weights = dict[str, torch.Tensor]


def weights_of(network: torch.nn.Module) -> Weights:
    return {name: value.detach().clone() for name, value in network.state_dict().items()}


@dataclass(frozen=True)
class Checkpoint:
    """`identity` tells this run from one with other data or options. Only the first process touches the file."""

    path: Path | None
    identity: str
    network: torch.nn.Module
    optimiser: torch.optim.Optimizer
    processes: ProcessGroup

    def store(self, history: dict[str, Any], best: Weights) -> None:
        if self.path is None or not self.processes.leads:
            return
        notes = json.dumps({"identity": self.identity, "history": history}).encode()
        groups = {"now": weights_of(self.network), "best": best, "notes": {"": torch.tensor(list(notes)).byte()}}
        groups |= {f"adam{k}": state for k, state in self.optimiser.state_dict()["state"].items()}
        with atomic_path(self.path) as draft:
            draft.write_bytes(save({f"{g}/{name}": v for g, group in groups.items() for name, v in group.items()}))

    def restore(self) -> tuple[dict[str, Any], Weights] | None:
        """The history and the best weights so far."""
        path, groups = self.path, dict[str, Weights]()
        content = self.processes.from_leader(lambda: path.read_bytes() if path and path.is_file() else b"")
        if not content:
            log.info("there is no checkpoint to resume, so training starts afresh")
            return None
        try:
            for key, value in load(content).items():
                groups.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = value
            notes = json.loads(groups.pop("notes")[""].numpy().tobytes())
            identity, history, now, best = notes["identity"], notes["history"], groups.pop("now"), groups.pop("best")
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise InputError(f"{path}: the checkpoint is damaged; run without --resume") from None
        if identity != self.identity:
            raise InputError(
                f"{path}: the checkpoint belongs to other data or options; repeat those, or run without --resume"
            )
        self.network.load_state_dict(now)
        adam = {int(name.removeprefix("adam")): state for name, state in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": adam})
        log.info("resuming after epoch %d", len(history["epochs"]))
        return history, best
