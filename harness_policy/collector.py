"""Python's garbage collector, tuned for a process of this product."""

import atexit
import gc


def collect_rarely() -> None:
    """Imports and large results make many objects and few cycles, so call this as early as possible."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Scanning them all once more at the end is a seventh of a short command.
