"""The commands that a backtest's report suggests. Each works as printed, over the same span."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from backtest.results import Fire, RuleBacktest
from harness_policy.text import shell_word
from policy_service.api.rules import BacktestRequest


@dataclass(frozen=True)
class Commands:
    options: Sequence[str]
    """Those that chose the journal and the span."""
    paths: Mapping[str, str]
    """Of the rules that were given as files, by name."""

    @classmethod
    def after(
        cls,
        request: BacktestRequest,
        snapshot: Path | None,
        server: str | None = None,
        token_file: Path | None = None,
    ) -> Self:
        given = {"--since": request.since, "--until": request.until, "--journal": snapshot}
        given |= {"--server": server, "--token-file": token_file}
        options = [word for name, value in given.items() if value is not None for word in (name, str(value))]
        return cls(options, {file.stem: file.path for file in request.files})

    def explain(self, rule: RuleBacktest, fire: Fire) -> str:
        file = ["--rule", self._argument(rule)] if rule.source == "file" else []
        return self._command("explain", fire.id, *file)

    def explain_silence(self, rule: RuleBacktest, fire: Fire) -> str:
        """For the event of `fire`, which is another rule's."""
        return self._command("explain", "--rule", self._argument(rule), "--event", fire.event_id)

    def backtest(self, rule: RuleBacktest) -> str:
        return self._command("backtest", self._argument(rule))

    def _argument(self, rule: RuleBacktest) -> str:
        return self.paths[rule.rule] if rule.source == "file" else rule.rule

    def _command(self, *words: str) -> str:
        return " ".join(map(shell_word, ("harness", "rules", *words, *self.options)))
