"""Running one command to its end. This takes over the process's signals and children."""

import ctypes
import math
import os
import select
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import psutil

from policy_service.processes.streams import Pipes, fitting_streams
from policy_service.processes.tree import GRACE_SECONDS, end_tree, signal_group

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.1
_Children = Callable[[], list[psutil.Process]]


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int
    """As a shell gives it: 128 and the number for a signal."""
    tail: str
    interrupted: bool
    """Whether it was told to end from outside, by a signal or Ctrl-C."""
    stopped_by: str | None
    timed_out: bool = False


class Child:
    """A running command, with every process that it starts."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], children: _Children) -> None:
        """Start the command. Raises OSError if that cannot be done.

        `children` gives those of this process that a stop may end.
        """
        self._children = children
        self._strangers = set(children())  # from a shell that we replaced
        if psutil.LINUX:
            # Orphans become our children, so a double fork escapes neither a stop nor `agent_above`.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self._streams = streams = fitting_streams()
        self._job = streams if isinstance(streams, Pipes) and streams.has_job_control else None
        self._passed_on = {*_PASSED_ON, *([signal.SIGTSTP] if self._job else [])}
        # What is ignored, as under nohup, stays so for the command.
        self._passed_on -= {each for each in self._passed_on if signal.getsignal(each) == signal.SIG_IGN}
        for number in (*self._passed_on, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        self._process, self._relay = self._streams.start(command, environment)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # we write for the command while it has the terminal
        self.pid = self._process.pid
        self._interrupted = False

    def wait(
        self, stop_asked: Callable[[], str | None], grace: float = GRACE_SECONDS, timeout: float = math.inf
    ) -> Exit:
        """Everything that the command started is ended once `stop_asked` names a rule, or at the timeout."""
        stopped_by, timed_out, deadline = None, False, time.monotonic() + timeout
        try:
            while (code := self._reap()) is None:
                if not (stopped_by or timed_out):
                    stopped_by, timed_out = stop_asked(), time.monotonic() >= deadline
                    if stopped_by or timed_out:
                        end_tree(self.pid, lambda: set(self._children()) - self._strangers, grace)
                self._pass_signals(_POLL_SECONDS)
            # Nobody may be reading our output, and that must not keep a run open that was told to end.
            while not self._relay.finish(1.0):
                self._pass_signals(0)
                if stopped_by or timed_out or self._interrupted or stop_asked():
                    break
        finally:
            self._streams.release()
        self._process.returncode = code
        interrupted = self._interrupted or code in (-signal.SIGINT, 128 + signal.SIGINT)
        return Exit(code if code >= 0 else 128 - code, self._relay.tail, interrupted, stopped_by, timed_out)

    def _pass_signals(self, patience: float) -> None:
        if select.select([self._signals], [], [], patience)[0]:
            for number in os.read(self._signals, 256):
                if number in self._passed_on:
                    signal_group(self.pid, number)
                if number in _ENDING:
                    self._interrupted = True
                    signal_group(self.pid, signal.SIGCONT)

    def _reap(self) -> int | None:
        """Collect the children that have exited. Gives the command's code, if it is among them."""
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            if pid == 0:
                return None
            if pid == self.pid and not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if pid == self.pid and self._job:
                self._follow_into_suspension(self._job, os.WSTOPSIG(status))

    def _follow_into_suspension(self, job: Pipes, cause: int) -> None:
        """The user's shell sees only us, so we are suspended and resumed with the command."""
        if cause == signal.SIGSTOP:
            return  # not job control: whoever paused the command will resume it, and not us
        if cause == signal.SIGTSTP or not job.lend(self.pid):
            job.release()
            os.kill(os.getpid(), signal.SIGSTOP)
        signal_group(self.pid, signal.SIGCONT)
