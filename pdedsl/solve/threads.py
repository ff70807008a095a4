"""Spreads work over threads. Compiled kernels and NumPy's larger calls free the GIL."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class _Worker(threading.local):
    # Set in a pool's threads. The pool raises it when its caller has stopped waiting.
    abandoned: threading.Event | None = None


_worker = _Worker()


def thread_count() -> int:
    """OMP_NUM_THREADS if it is set, as for NumPy and torch; otherwise the usable cores. One inside a pool."""
    setting = "1" if _worker.abandoned else os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdecimal() and int(setting):
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stop_if_abandoned() -> None:
    """Passes Ctrl-C, or another thread's failure, on to this one."""
    if _worker.abandoned and _worker.abandoned.is_set():
        raise KeyboardInterrupt


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def in_order(work: Callable[[Item], Answer], items: Sequence[Item], ahead: int = 1) -> Iterator[Answer]:
    """The answers one by one, with at most `ahead` waiting for each thread, which bounds the memory."""
    threads = min(thread_count(), len(items))
    if threads < 2:
        for item in items:
            stop_if_abandoned()
            yield work(item)
        return
    abandoned, pending = threading.Event(), deque[Future[Answer]]()
    pool = ThreadPoolExecutor(threads, "pdedsl", setattr, (_worker, "abandoned", abandoned))
    try:
        # The pool fills the cores, so BLAS's own threads would only compete with it.
        with _blas().limit(limits=1):
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > threads * ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def for_each(work: Callable[[Item], object], items: Sequence[Item]) -> None:
    deque(in_order(work, items, len(items)), 0)
