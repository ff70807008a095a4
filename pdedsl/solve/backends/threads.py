"""Spreads work over threads. Compiled kernels and NumPy's larger calls free the GIL."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from pdedsl.solve.backends.memory import threads_that_fit

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class _Worker(threading.local):
    # How many threads this one may use, where a pool has said so.
    threads = 0
    # Raised by Ctrl-C or by another thread's failure. It is an array so that compiled loops can watch it.
    abandoned: np.ndarray | None = None


_worker = _Worker()


def core_count() -> int:
    """OMP_NUM_THREADS if it is set, as for NumPy and torch; otherwise the usable cores."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdecimal() and int(setting):
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return _worker.threads or core_count()


@contextmanager
def _pool(workers: int, threads_each: int) -> Iterator[ThreadPoolExecutor]:
    is_outermost = _worker.abandoned is None
    abandoned = np.zeros(1, np.int8) if _worker.abandoned is None else _worker.abandoned

    def join() -> None:
        _worker.threads, _worker.abandoned = threads_each, abandoned

    pool = ThreadPoolExecutor(workers, "pdedsl", join)
    try:
        with one_blas_thread() if is_outermost else nullcontext():
            yield pool
    except BaseException:
        abandoned[0] |= is_outermost
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _stop_if_abandoned() -> None:
    if _worker.abandoned is not None and _worker.abandoned[0]:
        raise KeyboardInterrupt


def interruptible(work: Callable[[np.ndarray], None]) -> None:
    """Python hears Ctrl-C only between compiled calls, and only in its main thread. So there the work goes to another,
    and watches the flag that it is given.
    """
    if _worker.abandoned is not None or threading.current_thread() is not threading.main_thread():
        work(np.zeros(1, np.int8) if _worker.abandoned is None else _worker.abandoned)
        return _stop_if_abandoned()
    abandoned, threads = np.zeros(1, np.int8), thread_count()

    def watched() -> None:
        _worker.threads, _worker.abandoned = threads, abandoned
        work(abandoned)

    try:
        _stand_in(os.getpid()).submit(watched).result()
    except BaseException:
        abandoned[0] = 1
        raise


@cache
def _stand_in(process: int) -> ThreadPoolExecutor:
    """One for each process, as a forked one has no threads. Starting a thread costs as much as the smallest solves."""
    return ThreadPoolExecutor(1, "pdedsl")


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS's threads spin for a while after each call, and so take the cores from ours."""
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def in_order(work: Callable[[Item], Answer], items: Sequence[Item], ahead: int = 0) -> Iterator[Answer]:
    """The answers one by one.

    Unless `ahead` of them may wait, each item is a large part, and memory bounds the threads.
    """
    threads = min(thread_count(), len(items))
    threads = threads if ahead or threads < 2 else min(threads, threads_that_fit())
    if threads < 2:
        for item in items:
            _stop_if_abandoned()
            yield work(item)
        return
    pending = deque[Future[Answer]]()
    with _pool(threads, max(1, thread_count() // threads)) as pool:
        for item in items:
            _stop_if_abandoned()
            pending.append(pool.submit(work, item))
            if len(pending) > threads + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def for_each(work: Callable[[Item], object], items: Sequence[Item]) -> None:
    deque(in_order(work, items, len(items)), 0)


@contextmanager
def crew(threads: int) -> Iterator[Callable[[Callable[[Item], object], Sequence[Item]], None]]:
    """A `for_each` for many short rounds: its threads stay, and the caller takes the first item itself."""

    def side_by_side(work: Callable[[Item], object], items: Sequence[Item]) -> None:
        others = [pool.submit(work, item) for item in items[1:]]
        work(items[0])
        for other in others:
            other.result()

    with _pool(max(1, threads - 1), 1) as pool:
        yield side_by_side
