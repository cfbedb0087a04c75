"""A command's streams: pipes or a pseudo-terminal, passed on unchanged. Only the output's end is kept."""

import fcntl
import os
import select
import signal
import subprocess
import termios
import threading
import tty
from collections.abc import Mapping, Sequence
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


class Pipes:
    """The command has a process group of its own, and our standard input."""

    def __init__(self) -> None:
        self._terminal: int | None = None
        with suppress(OSError):
            self._terminal = os.open("/dev/tty", os.O_RDONLY)
        self._lent = False

    def start(
        self, command: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[subprocess.Popen[bytes], Relay]:
        out = os.pipe()
        # Where both go to one place, one pipe keeps their order.
        err = out if os.path.sameopenfile(1, 2) else os.pipe()
        try:
            process = subprocess.Popen(
                command, env=environment, stdout=out[1], stderr=err[1], process_group=0, close_fds=False
            )
        finally:
            for end in {out[1], err[1]}:
                os.close(end)
        return process, Relay({out[0]: 1, err[0]: 2})

    @property
    def has_job_control(self) -> bool:
        return self._terminal is not None

    def lend(self, group: int) -> bool:
        """Make `group` the terminal's foreground, as a prompt needs. False while we are in the background."""
        if self._terminal is None or not _in_foreground(self._terminal):
            return False
        os.tcsetpgrp(self._terminal, group)
        self._lent = True
        return True

    def release(self) -> None:
        if self._terminal is not None and self._lent:
            self._lent = False
            with suppress(OSError):
                os.tcsetpgrp(self._terminal, os.getpgrp())


class PseudoTerminal:
    """The command has a session and a terminal of its own. Ours passes every key on."""

    def __init__(self) -> None:
        self._modes = termios.tcgetattr(0)
        self._master, self._slave = os.openpty()
        termios.tcsetattr(self._slave, termios.TCSANOW, self._modes)
        # The relay closes its copy when the command's output ends, which must not hang up on the command.
        self._output = os.dup(self._master)

    def start(
        self, command: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[subprocess.Popen[bytes], Relay]:
        err = None if os.isatty(2) else os.pipe()
        self._resize()
        try:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=self._slave,
                stdout=self._slave,
                stderr=err[1] if err else self._slave,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
                close_fds=False,
            )
        finally:
            os.close(self._slave)
            if err:
                os.close(err[1])
        signal.signal(signal.SIGWINCH, lambda *_: self._resize())
        tty.setraw(0, termios.TCSANOW)
        threading.Thread(target=self._pass_keys, daemon=True).start()
        return process, Relay({self._output: 1} | ({err[0]: 2} if err else {}))

    def release(self) -> None:
        with suppress(termios.error):
            if _in_foreground(0):
                termios.tcsetattr(0, termios.TCSANOW, self._modes)

    def _resize(self) -> None:
        with suppress(OSError, termios.error):
            termios.tcsetwinsize(self._master, termios.tcgetwinsize(0))

    def _pass_keys(self) -> None:
        with suppress(OSError):
            while keys := os.read(0, 1024):
                write_all(self._master, keys)


def fitting_streams() -> Pipes | PseudoTerminal:
    return PseudoTerminal() if os.isatty(1) and _in_foreground(0) else Pipes()


def _in_foreground(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return False
