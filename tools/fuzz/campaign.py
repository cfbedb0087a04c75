"""Checking one target's inputs, alone and in batches, and keeping those that fail. It needs no engine."""

import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from harness_policy.text import clipped, printable
from tools.fuzz.mutate import Mutator
from tools.fuzz.scratch import Scratch
from tools.fuzz.seeds import ROOT

BATCH = 200
_SLOW_CPU_SECONDS = 3


class Target(NamedTuple):
    """What is fuzzed: its seeds, how they are changed, and the checks, which raise on a finding."""

    seeds: Callable[[], list[bytes]]
    mutate: Mutator
    check: Callable[[bytes, Scratch], bool]
    """True if the input was accepted, which shows how deep the inputs get. Its coverage guides the engine."""
    check_batch: Callable[[Sequence[bytes], Scratch], None] | None = None
    """For a step with a high fixed cost, such as an ingest. Every accepted input goes through it too."""
    raw_share: float = 0.15
    """How often libFuzzer changes the bytes, in place of `mutate`."""


class Campaign:
    """One run of a target. Failures at one line of the project count as one finding."""

    def __init__(self, name: str, target: Target, scratch: Scratch, saved: Path) -> None:
        self._name, self._target, self._scratch, self._saved = name, target, scratch, saved
        self._waiting: list[bytes] = []
        self._inputs = self._accepted = 0
        self.places: set[str] = set()

    def warm_up(self, seed: bytes) -> None:
        """Lazy imports are instrumented too, which must not count as an input's time."""
        self._target.check(seed, self._scratch)
        if self._target.check_batch:
            self._target.check_batch([seed], self._scratch)

    def feed(self, data: bytes) -> None:
        self._inputs += 1
        try:
            with _in_time():
                is_accepted = self._target.check(data, self._scratch)
        except Exception as error:
            self._note(error, [data])
            return
        self._accepted += is_accepted
        if is_accepted and self._target.check_batch:
            self._waiting.append(data)
        if len(self._waiting) >= BATCH:
            self.flush()

    def flush(self) -> None:
        batch, self._waiting = self._waiting, []
        if not batch or not (error := self._failure_of(batch)) or _place_of(error) in self.places:
            return
        with suppress(StopIteration):  # Neither half fails alone.
            while middle := len(batch) // 2:
                halves = (batch[:middle], batch[middle:])
                batch, error = next((half, found) for half in halves if (found := self._failure_of(half)))
        self._note(error, batch)

    def summary(self) -> str:
        return (
            f"{self._name}: {self._inputs:,} inputs, {self._accepted:,} accepted, {len(self.places)} findings"
        )

    def _failure_of(self, batch: Sequence[bytes]) -> Exception | None:
        assert self._target.check_batch
        try:
            self._target.check_batch(batch, self._scratch)
        except Exception as error:
            return error
        return None

    def _note(self, error: Exception, inputs: Sequence[bytes]) -> None:
        if (place := _place_of(error)) in self.places:
            return
        self.places.add(place)
        stem = self._saved / f"{self._name}-{self._inputs}"
        for number, data in enumerate(inputs):
            Path(f"{stem}.{number:03}").write_bytes(data)
        print(f"{stem}.*: {place}: {clipped(printable(str(error)), 400)}", flush=True)


@contextmanager
def _in_time() -> Iterator[None]:
    before = signal.signal(signal.SIGPROF, _too_slow)
    signal.setitimer(signal.ITIMER_PROF, _SLOW_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def _too_slow(*_: object) -> None:
    raise RuntimeError(f"took more than {_SLOW_CPU_SECONDS} seconds of processor time")


def _place_of(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        each
        for each in frames
        if each.filename.startswith(str(ROOT)) and "site-packages" not in each.filename
    ]
    frame = next(each for each in reversed(own) if each.name != _too_slow.__name__)
    return f"{type(error).__name__} at {Path(frame.filename).relative_to(ROOT)}:{frame.lineno}"
