"""What the benchmarks share: their data, the timing of a process, and a row of the table."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from time import perf_counter

from policy_service.config.home import Home
from tools.benchmarks.month import USUAL_EVENTS, write_month

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT.parent / "shared" / "samples"
HARNESS = Path(sys.executable).with_name("harness")

_GENERATORS = ("cli/demo/synthetic/*.py", "tools/benchmarks/corpus/*.py", "tools/benchmarks/month.py")


class BenchmarkError(Exception):
    """A command failed or gave a wrong result, so its time means nothing."""


@dataclass(frozen=True)
class Row:
    """One target in the table, with what was measured for it."""

    what: str
    measured: str
    against: str
    result: str
    target: str
    met: bool

    @classmethod
    def of_ratio(cls, what: str, seconds: float, other: str, other_seconds: float, most: int) -> "Row":
        """For work that may take at most so many times as long as some other."""
        ratio = seconds / other_seconds
        times = f"{seconds:.2f} s", f"{other} {other_seconds:.2f} s", f"{ratio:.1f} times the time"
        return cls(what, *times, f"at most {most}", ratio <= most)


@dataclass(frozen=True)
class Timing:
    """What one process took, and what it printed."""

    seconds: float
    peak_bytes: int
    output: str


@dataclass
class Bench:
    """Makes the data for a run of the benchmarks, and times processes on it."""

    scale: float
    cache: Path
    """Generated inputs, which are kept for the next run."""
    scratch: Path
    """Stores, which are not: the code that writes them is under test."""
    samples: Path = SAMPLES
    """A folder of real transcripts, which may be absent."""
    _ingested: dict[int, tuple[Home, Timing]] = field(default_factory=dict)

    @property
    def usual_events(self) -> int:
        return round(USUAL_EVENTS * self.scale)

    def generated(self, name: str, write: Callable[[Path], object]) -> Path:
        """The file or folder that `write` makes. It is made again when a generator's code has changed."""
        code = b"".join(path.read_bytes() for pattern in _GENERATORS for path in sorted(ROOT.glob(pattern)))
        folder = self.cache / name / sha256(code).hexdigest()[:12]
        if not folder.exists():
            print(f"  generating {name}", file=sys.stderr)
            shutil.rmtree(folder.parent, ignore_errors=True)
            folder.parent.mkdir(parents=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            write(draft / name)
            draft.rename(folder)
        return folder / name

    def month_file(self, events: int) -> Path:
        return self.generated(f"month-{events}.jsonl", lambda path: write_month(path, events))

    def ingested(self, events: int) -> tuple[Home, Timing]:
        """A home whose store holds a month of `events` events, and what it took to ingest them."""
        if events not in self._ingested:
            home = self.new_home()
            timing = self.time(HARNESS, "ingest", "--json", self.month_file(events), home=home)
            with self.month_file(events).open("rb") as month:
                lines = sum(1 for _ in month)  # The starts of calls come on top of `events`.
            if (admitted := json.loads(timing.output)["admitted"]) != lines:
                raise BenchmarkError(f"ingest admitted {admitted:,} of {lines:,} events")
            self._ingested[events] = home, timing
        return self._ingested[events]

    def with_recent_month(self, events: int) -> Home:
        """The cached month lies in the past, where every live window would be empty."""
        home = self.new_home()
        month = home.state_folder / "month.jsonl"
        self.time(sys.executable, "-m", "tools.benchmarks.month", month, "--events", str(events), "--recent")
        self.time(HARNESS, "ingest", month, home=home)
        month.unlink()
        return home

    def new_home(self) -> Home:
        return Home.at(Path(tempfile.mkdtemp(dir=self.scratch)))

    def time(self, *command: str | Path, home: Home | None = None, repeats: int = 1) -> Timing:
        """Wall time and peak resident memory of a whole process: the median time, and the highest peak."""
        folder = str((home or self.new_home()).state_folder)
        environment = {**os.environ, "HOME": folder, "HARNESS_POLICY_HOME": folder}
        runs = sorted((_time_once(command, environment) for _ in range(repeats)), key=lambda run: run.seconds)
        return replace(runs[repeats // 2], peak_bytes=max(run.peak_bytes for run in runs))


def _time_once(command: tuple[str | Path, ...], environment: dict[str, str]) -> Timing:
    """Linux starts a child's peak at its parent's, so heavy work is never done in this process."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            words = " ".join(map(str, command))
            raise BenchmarkError(f"{words} exited with {process.returncode}:\n{errors.read()[-2000:]}")
        return Timing(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output.read())
