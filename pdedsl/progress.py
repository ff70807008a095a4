"""Notes go to the `pdedsl` logger; bars go to stderr where that is a terminal or a notebook."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("pdedsl")


def is_follower() -> bool:
    """Under `torchrun`, only the first process speaks."""
    return "MASTER_ADDR" in os.environ and os.environ.get("RANK", "0") != "0"


@contextmanager
def bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that advances the bar."""
    from rich.console import Console

    console = Console(stderr=True)
    if is_follower() or not (console.is_terminal or console.is_jupyter):
        log.info("%s", description)
        yield lambda done: None
        return
    from rich.progress import Progress, TimeElapsedColumn

    with Progress(
        *Progress.get_default_columns(), TimeElapsedColumn(), console=console, redirect_stdout=False
    ) as progress:
        task = progress.add_task(description, total=total)
        yield lambda done: progress.advance(task, done)
        progress.update(task, total=1, completed=1)
