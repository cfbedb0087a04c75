"""For a command that has children to end before it may exit."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event


@contextmanager
def ending_signals() -> Iterator[Event]:
    """Inside, Ctrl-C, a hang-up or SIGTERM only sets the event, so nothing is cut off half done."""
    asked = Event()
    numbers = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
