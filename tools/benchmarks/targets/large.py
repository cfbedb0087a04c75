"""Ten times the usual size, one thing at a time: a transcript folder, a line, the rules and the fires."""

import json
import re
import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from time import perf_counter

from harness_policy.store.database import open_store
from harness_policy.store.sql import scalar
from harness_policy.times import clock, format_time
from policy_service.api.events import MAX_SENT_LINES, SendRequest
from policy_service.config.home import Home
from starter_pack import RULES_FOLDER
from tools.benchmarks.bench import HARNESS, Bench, BenchmarkError, Row, Timing
from tools.benchmarks.corpus.folders import CALLS, read_summary, write_corpus
from tools.benchmarks.serving.process import Served
from tools.benchmarks.serving.rules import rule_text

_FOLDER_BYTES = 1_000_000_000
_LINE_BYTES = 50_000_000
_RULES = 500
_FIRES = 100_000

_MOST_SECONDS = 60
_MOST_BYTES = 2_000_000_000
_BUSY = 'event.type == "tool" && count({"run": event.run}, duration("1h")) >= 1'


def measure(bench: Bench) -> Iterator[Row]:
    for part in (_folder, _line, _rules, _fires):
        yield from part(bench)


def _row(what: str, timing: Timing, against: str = "") -> Row:
    """A service's memory is not measured: its `peak_bytes` is 0."""
    return Row(
        what,
        f"{timing.peak_bytes / 1e9:.2f} GB" if timing.peak_bytes else "",
        against,
        f"{timing.seconds:.2f} s",
        f"under {_MOST_SECONDS} s" + (f" and {_MOST_BYTES / 1e9:g} GB" if timing.peak_bytes else ""),
        timing.seconds < _MOST_SECONDS and timing.peak_bytes < _MOST_BYTES,
    )


def _expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise BenchmarkError(f"{what}: {found:,}, not {wanted:,}")


def _ingest(bench: Bench, calls: int, *paths: Path) -> Timing:
    home = bench.new_home()
    timing = bench.time(HARNESS, "ingest", *paths, home=home)
    with open_store(home.store, write=False) as db:
        _expect("calls ingested", scalar(db, "SELECT count(*) FROM journal WHERE type = 'tool'"), calls)
    return timing


def _folder(bench: Bench) -> Iterator[Row]:
    size = round(_FOLDER_BYTES * bench.scale)
    folder = bench.generated(f"transcripts-{size}", lambda path: write_corpus(path, size))
    calls = read_summary(folder).calls
    timing = _ingest(bench, calls, folder / "claude", folder / "codex")
    yield _row(f"Ingest of {size / 1e6:,.0f} MB of transcripts", timing, f"{calls:,} calls")


def _line(bench: Bench) -> Iterator[Row]:
    size = round(_LINE_BYTES * min(bench.scale, 1))
    write = (sys.executable, "-m", "tools.benchmarks.corpus.folders")
    folder = bench.generated(f"long-lines-{size}", lambda path: bench.time(*write, path, str(size)))
    yield _row(f"Ingest of lines of {size / 1e6:g} MB", _ingest(bench, CALLS, folder), f"{CALLS} calls")


def _rules(bench: Bench) -> Iterator[Row]:
    number = max(round(_RULES * bench.scale), len([*RULES_FOLDER.glob("*.toml")]) + 5)
    events = max(bench.usual_events // 10, 1000)
    home = bench.new_home()
    bench.time(HARNESS, "ingest", bench.month_file(events), home=home)
    copies = _copy_starters(home, number)
    for command in ("lint", "test", "list", "backtest"):
        timing = bench.time(HARNESS, "rules", command, "--json", home=home)
        named = set(re.findall(r'"([a-z-]+-copy\d+)"', timing.output))
        _expect(f"copies in `rules {command}`", len(named), len(copies))
        yield _row(
            f"{number} rules: `rules {command}`", timing, f"{events:,} events" * (command == "backtest")
        )
    with Served(home.state_folder) as served:
        started = perf_counter()
        served.start()
        yield _row(f"{number} rules: `serve`, until it listens", Timing(perf_counter() - started, 0, ""))
        for file in copies:
            file.write_text(re.sub(r'(?m)^description = "', "\\g<0>New. ", file.read_text()))
        timing = bench.time(HARNESS, "reload", "--json", home=home)
        _expect("rules after the reload", json.loads(timing.output)["rules"], number)
        yield _row(f"{number} rules: `reload`", Timing(timing.seconds, 0, ""), f"{len(copies)} files changed")


def _copy_starters(home: Home, number: int) -> list[Path]:
    """Copies of the starters and their tests, which make `number` rules with the starters themselves."""
    starters, tests = sorted(RULES_FOLDER.glob("*.toml")), home.rules_folder.with_name("tests")
    home.rules_folder.mkdir()
    tests.mkdir()
    copies = ((file, f"{file.stem}-copy{copy}") for copy in count() for file in starters)
    for file, name in islice(copies, number - len(starters)):
        (home.rules_folder / f"{name}.toml").write_text(
            file.read_text().replace(f'name = "{file.stem}"', f'name = "{name}"')
        )
        (tests / f"{name}.toml").write_text((RULES_FOLDER.with_name("tests") / file.name).read_text())
    return sorted(home.rules_folder.iterdir())


def _fires(bench: Bench) -> Iterator[Row]:
    number = round(_FIRES * bench.scale)
    home = _with_a_rule_in_shadow(bench)
    with Served(home.state_folder) as served:
        api = served.start().api
        started = perf_counter()
        for first in range(0, number, MAX_SENT_LINES):
            runs = range(first, min(first + MAX_SENT_LINES, number))
            call = {"type": "tool", "at": format_time(clock()), "action": "exec"}
            lines = (json.dumps(call | {"run": f"run-{n}", "harness": f"harness-{n % 40}"}) for n in runs)
            api.events.send(SendRequest(lines="\n".join(lines)))
        yield _row(f"{number:,} fires: live", Timing(perf_counter() - started, 0, ""))
        served.stop()
    proposed = home.state_folder / "busier.toml"
    proposed.write_text(rule_text("busier", _BUSY.replace("1h", "2h"), target="run"))
    for words in (
        *(f"backtest busy --format {form}" for form in ("table", "json", "markdown", "html")),
        *("fires", "fires --json", "shadow", "verify"),
    ):
        timing = bench.time(HARNESS, "rules", *words.split(), home=home)
        yield _reporting(number, f"`rules {words}`", timing)
    timing = bench.time(HARNESS, "rules", "propose", "--dry-run", proposed, home=home)
    yield _reporting(number, "a pull request's body", timing)


def _reporting(number: int, what: str, timing: Timing) -> Row:
    """JSON must list each fire, and any other form must give their number."""
    if "json" in what:
        _expect(f"fires in {what}", timing.output.count('"event_id"'), number)
    elif f"{number:,}" not in timing.output:
        raise BenchmarkError(f"{what} does not count {number:,} fires:\n{timing.output[:2000]}")
    return _row(f"{number:,} fires: {what}", timing, f"{len(timing.output) / 1e3:,.0f} kB of output")


def _with_a_rule_in_shadow(bench: Bench) -> Home:
    home = bench.new_home()
    repo = home.state_folder / "acme" / "policy"
    bench.time(HARNESS, "policy", "init", repo)
    (repo / "rules" / "busy.toml").write_text(rule_text("busy", _BUSY, target="run"))
    git = ("git", "-C", repo, "-c", "user.name=Synthetic", "-c", "user.email=synthetic@example.com")
    bench.time(*git, "add", "rules")
    bench.time(*git, "commit", "-m", "Add a rule")
    home.config_file.write_text(f"[policy_repo.ops]\nremote = {json.dumps(str(repo))}\n")
    bench.time(HARNESS, "policy", "sync", home=home)
    return home
