"""What a command's standard streams are joined to: pipes, or a pseudo-terminal when a person is there."""

import fcntl
import os
import signal
import subprocess
import termios
import threading
import tty
from collections.abc import Mapping, Sequence
from contextlib import suppress

from policy_service.client.supervise.output import Relay, write_all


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
