"""Calling a function in another Python process.

Not `multiprocessing`: a forked child inherits DuckDB's locks without the threads that release them, and a
spawned one runs the user's main script again.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from harness_policy.launcher import python_command

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class ProcessLostError(Exception):
    """The process ended without answering."""


class Process(Generic[Request, Answer]):
    """A process that answers one request at a time. It ends when its input does, so also with its parent."""

    def __init__(self, answer: Callable[[Request], Answer]) -> None:
        """`answer` is pickled once, and keeps its state from one request to the next."""
        self._child = subprocess.Popen(
            python_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,  # Ctrl-C is for the parent alone.
        )
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        self._requests, self._answers = self._child.stdin, self._child.stdout
        pickle.dump(answer, self._requests)

    def ask(self, request: Request) -> Answer:
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            answer: Answer = pickle.load(self._answers)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
            raise ProcessLostError from error
        return answer

    def kill(self) -> None:
        """Safe while another thread waits in `ask`."""
        self._child.kill()

    def close(self) -> None:
        self.kill()
        self._child.wait()
        self._answers.close()
        with suppress(BrokenPipeError):
            self._requests.close()


def _serve() -> None:
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        answer = pickle.load(sys.stdin.buffer)
        gc.freeze()  # What the imports made need not be scanned again.
        gc.set_threshold(20_000)
        while True:
            sys.stdout.buffer.write(pickle.dumps(answer(pickle.load(sys.stdin.buffer))))
            sys.stdout.buffer.flush()
    os._exit(0)  # A normal exit would try to flush into the broken pipe, and complain.


if __name__ == "__main__":
    _serve()
