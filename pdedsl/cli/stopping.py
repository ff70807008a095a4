"""Ctrl-C and `kill` end a command within two seconds, whatever it is doing."""

import os
import signal
import socket
import sys
import threading
import time

# Seconds in which the command may unwind by itself.
_GRACE = 1.2
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_kept_open: list[socket.socket] = []


def stop_on_signals() -> None:
    """A signal unwinds the main thread, which removes unfinished files. But Python acts on it only once a library's
    call has returned, and then waits for its threads. So a watchdog hears it too, and ends a process that lingers.
    """
    for number in _SIGNALS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    listening, telling = socket.socketpair()
    telling.setblocking(False)
    _kept_open.append(telling)
    signal.set_wakeup_fd(telling.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(listening,), name="pdedsl watchdog", daemon=True).start()


def _watch(listening: socket.socket) -> None:
    while (received := listening.recv(1)[0]) not in _SIGNALS:
        pass
    time.sleep(_GRACE)
    # Without the module there is no draft, and importing it could wait on the main thread.
    if remove_drafts := getattr(sys.modules.get("pdedsl.data.output.atomic"), "remove_drafts", None):
        remove_drafts()
    os._exit(128 + received)
