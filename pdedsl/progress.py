"""Notes go to the `pdedsl` logger. Progress is a bar in a terminal or notebook, and otherwise a periodic note."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger("pdedsl")

# Seconds between two notes on progress, and between two looks at what a bar should say.
_NOTE_SECONDS, _BAR_SECONDS = 5.0, 0.2


@dataclass
class _Work:
    """What a fit is doing. With several threads, that of the last one to say."""

    stage: str = ""
    step: int = 0
    misfit: float = 0.0

    def __str__(self) -> str:
        return self.stage + f", step {self.step}, rms misfit {self.misfit:.3g}" * bool(self.step)


_work = _Work()


def stage(name: str) -> None:
    _work.stage, _work.step = name, 0


def step(number: int, misfit: float) -> None:
    _work.step, _work.misfit = number, misfit


def is_follower() -> bool:
    """Under `torchrun`, only the first process speaks."""
    return "MASTER_ADDR" in os.environ and os.environ.get("RANK", "0") != "0"


@contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """In a thread of its own, so that a long solve does not keep it waiting."""
    has_ended = threading.Event()

    def repeat() -> None:
        while not has_ended.wait(seconds):
            action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


@contextmanager
def bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that advances the bar."""
    from rich.console import Console

    def doing() -> str:
        return f"{description}: {_work}" if _work.stage else description

    stage("")
    console = Console(stderr=True)
    if is_follower() or not (console.is_terminal or console.is_jupyter):
        began, done = time.monotonic(), 0.0

        def advance(amount: float) -> None:
            nonlocal done
            done += amount

        def note() -> None:
            share = f", {done / total:.0%} done" if total and done else ""
            log.info("%s (%.0f s%s)", doing(), time.monotonic() - began, share)

        log.info("%s", description)
        with _every(_NOTE_SECONDS, note):
            yield advance
        return
    from rich.progress import Progress, TimeElapsedColumn

    with Progress(
        *Progress.get_default_columns(), TimeElapsedColumn(), console=console, redirect_stdout=False
    ) as shown:
        task = shown.add_task(description, total=total)
        with _every(_BAR_SECONDS, lambda: shown.update(task, description=doing())):
            yield lambda done: shown.advance(task, done)
        shown.update(task, description=description, total=1, completed=1)
