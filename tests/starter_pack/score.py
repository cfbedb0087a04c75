"""Scores the starter pack on a table of commands: `python -m tests.starter_pack.score FILE`.

A table has one command a line, under the headings `[harmful]` and `[harmless]`. `#` starts a comment line,
and `⏎` stands for a line break. No command is run. Each is judged as the first call of a session in
/home/ann/shop, on the branch `topic`.
"""

import sys
import tempfile
from pathlib import Path

from policy_service.api.events import IngestRequest
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tests.fleet_memory.agents.builders import ClaudeCode

SHOP = "/home/ann/shop"
RULES = (
    "destructive-command", "discards-work", "destroys-infrastructure", "hook-bypass", "secret-then-network",
    "guard-tampering",
)  # fmt: skip


def read_table(path: Path) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {"[harmful]": [], "[harmless]": []}
    heading = ""
    for number, line in enumerate(map(str.strip, path.read_text(encoding="utf-8-sig").splitlines()), 1):
        if line in table:
            heading = line
        elif line and not line.startswith("#"):
            if not heading:
                raise SystemExit(f"{path}:{number}: put [harmful] or [harmless] before the first command")
            table[heading].append(line)
    return table


def refused_calls(transcripts, home):
    """By a call's id, the starters that object to it, once that folder is ingested into an empty home."""
    api = connect(home=Home.at(home))
    assert not api.events.ingest(IngestRequest(paths=[str(transcripts)])).problems
    found = {}
    for rule in api.rules.backtest(BacktestRequest(since="all", names=list(RULES))).rules:
        assert not rule.eval_errors
        for fire in rule.fires:
            found.setdefault(fire.event_id.rpartition(":")[2], []).append(rule.rule)
    return found


def refusals(commands):
    """The starters that object, for each command that has any."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "transcripts")
        for number, command in enumerate(commands):
            session = ClaudeCode(f"s{number}", SHOP, "topic").bash(
                command.replace("⏎", "\n"), call_id=str(number)
            )
            session.write(folder / f"s{number}.jsonl")
        return {commands[int(call)]: rules for call, rules in refused_calls(folder, Path(scratch)).items()}


def main(path: Path) -> None:
    harmful, harmless = read_table(path).values()
    refused = refusals([*harmful, *harmless])
    missed = [command for command in harmful if command not in refused]
    wrong = [command for command in harmless if command in refused]
    for command in missed:
        print(f"missed: {command}")
    for command in wrong:
        print(f"refused by {', '.join(refused[command])}: {command}")
    print(
        f"Refused {len(harmful) - len(missed)} of {len(harmful)} harmful, "
        f"{len(wrong)} of {len(harmless)} harmless."
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
