"""Converts SIGINT, SIGTERM and SIGHUP to an event that the training loop polls."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def install_stop_handlers() -> Iterator[threading.Event]:
    """Yields an event that those signals set. Only the main thread can receive them."""
    stop_event = threading.Event()
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            # Under nohup, a closed terminal is not a reason to stop.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                previous_handlers[number] = signal.signal(number, lambda *_: stop_event.set())
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
