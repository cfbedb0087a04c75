"""`python -m tools.fuzz [TARGET...] --seconds N`. Exit code 1 means findings, each saved for `--replay`."""

import argparse
import faulthandler
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from random import Random

from harness_policy.store.database import scratch_store
from harness_policy.text import clipped, printable
from tools.fuzz.scratch import Scratch
from tools.fuzz.seeds import ROOT
from tools.fuzz.targets import TARGETS

_SLOW_CPU_SECONDS = 5
_STUCK_SECONDS = 120
"""Compiled code takes no signal. After this long the run ends, and leaves its input in `<target>-last`."""


def fuzz(name: str, seconds: float, seed: int, scratch: Scratch, saved: Path) -> int:
    """Returns the number of findings. Failures at one line of the project count as one."""
    target, random = TARGETS[name], Random(seed)
    seeds, last = target.seeds(), saved / f"{name}-last"
    places: set[str] = set()
    inputs = accepted = 0
    end = time.monotonic() + seconds
    while not inputs or time.monotonic() < end:
        last.write_bytes(data := target.mutate(random, seeds))
        inputs += 1
        try:
            accepted += _in_time(name, data, scratch)
        except Exception as error:
            if (place := _place_of(error)) not in places:
                places.add(place)
                kept = last.replace(saved / f"{name}-{seed}-{inputs}")
                print(f"{kept}: {place}: {clipped(printable(str(error)), 200)}", flush=True)
    last.unlink(missing_ok=True)
    print(f"{name}: {inputs:,} inputs, {accepted:,} accepted, {len(places)} findings", flush=True)
    return len(places)


def _in_time(name: str, data: bytes, scratch: Scratch) -> bool:
    faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)
    signal.setitimer(signal.ITIMER_PROF, _SLOW_CPU_SECONDS)
    try:
        return TARGETS[name].check(data, scratch)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()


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


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument(
        "targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; by default all"
    )
    parser.add_argument("--seconds", type=float, default=30, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--findings", type=Path, default=Path("fuzz-findings"), metavar="FOLDER")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="check this input, with its traceback")
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"no target {', '.join(sorted(unknown))}; choose from {', '.join(TARGETS)}")
    if options.replay and len(options.targets) != 1:
        parser.error("--replay needs one target")
    signal.signal(signal.SIGPROF, _too_slow)
    findings = 0
    for name in options.targets or TARGETS:
        with tempfile.TemporaryDirectory() as folder, scratch_store() as db:
            scratch = Scratch(Path(folder), db)
            if options.replay:
                print("accepted" if _in_time(name, options.replay.read_bytes(), scratch) else "refused")
            else:
                options.findings.mkdir(parents=True, exist_ok=True)
                findings += fuzz(name, options.seconds, options.seed, scratch, options.findings)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
