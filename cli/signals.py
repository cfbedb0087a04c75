"""For a command that has children to end before it may exit."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupting_signals() -> Iterator[None]:
    """Inside, a hang-up or SIGTERM acts as Ctrl-C. Only the first counts, so clearing up finishes."""
    numbers = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
    # What is ignored, as under nohup, stays so.
    before = {each: handler for each in numbers if (handler := signal.getsignal(each)) != signal.SIG_IGN}

    def interrupt(*_: object) -> None:
        for number in before:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in before:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
