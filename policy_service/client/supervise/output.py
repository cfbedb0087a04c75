"""Passing a command's output on unchanged. Only its end is kept, in memory, for the cause of a failure."""

import os
import select
import subprocess
import threading
from contextlib import suppress

_CHUNK = 64 * 1024
_TAIL_BYTES = 16 * 1024
_MOST_BUFFERED = 16
"""In chunks: more than a pipe holds. What comes after that is from a process that the command left behind."""


def write_all(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])


class Relay:
    """Copies from each source to its target in a thread, so that a slow reader cannot delay a stop."""

    def __init__(self, targets: dict[int, int]) -> None:
        """It owns the sources. Of several that are ready at once, the last counts as the latest."""
        self._targets = targets
        self._tails = dict.fromkeys(targets, b"")
        self._over, self._tell_over = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    @property
    def tail(self) -> str:
        """The end of each stream, with the one that spoke last at the end."""
        return b"\n".join(list(self._tails.values())).decode(errors="replace")

    def finish(self, patience: float) -> bool:
        """The command has exited. Whether all that it wrote has been passed on within `patience` seconds."""
        os.write(self._tell_over, b".")
        self._thread.join(patience)
        return not self._thread.is_alive()

    def _copy(self) -> None:
        while self._targets:
            ready = select.select([*self._targets, self._over], [], [])[0]
            if self._over in ready:
                break
            for source in [each for each in self._targets if each in ready]:
                self._pass_on(source)
        for source in list(self._targets):
            for _ in range(1024 if os.isatty(source) else _MOST_BUFFERED):
                if source not in self._targets or not select.select([source], [], [], 0)[0]:
                    break
                self._pass_on(source)
        for source, target in self._targets.items():
            if not os.isatty(source):
                # A process that was left behind would die of SIGPIPE if nobody read on.
                with suppress(OSError):
                    subprocess.Popen(
                        ["cat"], stdin=source, stdout=target, stderr=subprocess.DEVNULL, process_group=0
                    )

    def _pass_on(self, source: int) -> None:
        try:
            data = os.read(source, _CHUNK)
        except OSError:
            data = b""  # a pseudo-terminal's way to say that it has ended
        if data.strip():
            self._tails[source] = self._tails.pop(source)
        self._tails[source] = (self._tails[source] + data)[-_TAIL_BYTES:]
        with suppress(OSError):
            write_all(self._targets[source], data)
            if data:
                return
        # If it is our reader that has gone, closing lets the command find that out as it would without us.
        del self._targets[source]
        os.close(source)
