"""Operations for writing a rule: a start, its tests, and cases from history. None writes a file."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backtest.explain.results import Explanation
from backtest.testing.capture import MAX_CAPTURED_EVENTS, capture, surroundings_of
from backtest.testing.case_text import example_texts, renamed
from backtest.testing.files import RuleAndTests, rule_file_in, stray_tests, tests_file_of
from backtest.testing.results import Captured, SuiteReport
from backtest.testing.run import run_tests
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.text import clipped
from harness_policy.times import format_time, to_micros
from policy_engine.levels import RULE_NAME
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import FireRef, Rule, as_fire_id
from policy_engine.rules.source import RuleText
from policy_service.api.explain import ExplainRequest, ExplainService
from policy_service.api.operation import operation
from policy_service.runtime.policy import RuleChoice, chosen_rules, with_tests
from policy_service.runtime.workspace import Workspace
from starter_pack import RULES_FOLDER


class NewRuleRequest(Model):
    name: str
    copy_of: str | RuleAndTests | None = None
    """The name of a loaded rule, or files."""
    folder: str | None = None
    """Where `rules/` and `tests/` are; by default, beside policy.toml."""


class NewRule(Model):
    """The files to create."""

    name: str
    rule: RuleText
    tests: RuleText | None
    """None for a copy of a rule that has no tests."""


class RunTestsRequest(Model):
    """Loaded rules by name, and files. With neither, every loaded rule that is not silenced."""

    names: list[str] = []
    files: list[RuleAndTests] = []


class CaptureRequest(RunTestsRequest):
    """For one rule, which a fire id can name by itself."""

    event: str
    """An event's id, or a fire's."""


@dataclass(frozen=True)
class AuthoringService:
    workspace: Workspace

    @operation("RuleService", "NewRule", "read", offline=True)
    def new(self, request: NewRuleRequest) -> NewRule:
        name = request.name
        if not re.fullmatch(RULE_NAME, name):
            raise UsageError(
                f'"{clipped(name, 80)}" cannot name a rule; use up to 63 lower-case letters, digits and '
                "hyphens, starting with a letter"
            )
        if request.copy_of is not None:
            rule_text, tests_text = self._copied_texts(request.copy_of, name)
        elif rule_file_in(RULES_FOLDER, name).exists():
            raise RefusedError(
                f'"{name}" would replace the starter rule of that name; choose another name, or start '
                f"from that rule with --from {name}"
            )
        else:
            rule_text, tests_text = example_texts(name)
        path = rule_file_in(Path(request.folder or self.workspace.home.rules_folder), name)
        tests = None if tests_text is None else RuleText(path=str(tests_file_of(path)), text=tests_text)
        return NewRule(name=name, rule=RuleText(path=str(path), text=rule_text), tests=tests)

    @operation("RuleService", "RunTests", "read", heavy=True, offline=True)
    def test(self, request: RunTestsRequest) -> SuiteReport:
        return run_tests(self._pairs(request))

    @operation("RuleService", "Capture", "read", heavy=True)
    def capture(self, request: CaptureRequest) -> Captured:
        fire = as_fire_id(request.event)
        pair = self._only_pair(request, fire)
        rule, choice = _loaded(pair.rule), RuleChoice(files=[pair.rule])
        own_fire = fire and fire.rule == rule.name and rule.hash.startswith(fire.hash_prefix)

        def explain(**which: str | None) -> Explanation:
            asked = ExplainRequest.model_validate({"rule": choice, "most_rows": MAX_CAPTURED_EVENTS, **which})
            return ExplainService(self.workspace).explain(asked)

        def explain_earlier(event_id: str) -> Explanation:
            # Rows from before the replay began are counted too, and have no verdict within it.
            with suppress(UsageError):
                since, until = subject.cooldown.replayed_since or subject.row.at, subject.row.at
                return explain(
                    event_id=event_id,
                    since=format_time(to_micros(since)),
                    until=format_time(to_micros(until)),
                )
            return explain(event_id=event_id)

        if own_fire:
            subject = explain(fire_id=request.event)
        else:
            subject = explain(event_id=fire.event_id if fire else request.event)
        tests = pair.tests or RuleText(path=str(tests_file_of(Path(pair.rule.path))))
        with self.workspace.reading() as db:
            around = None if subject.verdict == "wrong_kind" else surroundings_of(db, rule, subject.row)
        captured = capture(rule, subject, explain_earlier, around, tests)
        if fire and not own_fire:
            captured.notes.append(
                "That fire was of another rule or version; the case shows what this one does."
            )
        return captured

    def _pairs(self, request: RunTestsRequest) -> list[RuleAndTests]:
        pairs = []
        if request.names or not request.files:
            entries = chosen_rules(self.workspace, RuleChoice(names=request.names))
            pairs = [with_tests(self.workspace, entry) for entry in entries]
        if not request.names and not request.files:
            pairs += stray_tests(self.workspace.home.rules_folder)
        return list({pair.rule.path: pair for pair in (*pairs, *request.files)}.values())

    def _only_pair(self, request: RunTestsRequest, fire: FireRef | None) -> RuleAndTests:
        pairs = self._pairs(request)
        if fire and len(pairs) > 1:
            pairs = [pair for pair in pairs if pair.rule.stem == fire.rule]
            pairs = pairs or self._pairs(RunTestsRequest(names=[fire.rule]))
        if len(pairs) != 1:
            raise UsageError("--capture adds a case to one rule; give its name or its file")
        origin = pairs[0].rule
        if pairs[0] not in request.files:
            (entry,) = chosen_rules(self.workspace, RuleChoice(names=[origin.stem]))
            if entry.commit:
                raise RefusedError(
                    f'"{origin.stem}" comes from the policy repo "{entry.source}"; capture in its checkout'
                )
        if Path(origin.path).parent == RULES_FOLDER:
            raise RefusedError(
                f'"{origin.stem}" is a starter rule, whose tests are part of the installation; make your own '
                f"copy with `harness rules new {origin.stem} --from {origin.stem}`, and capture into that"
            )
        return pairs[0]

    def _copied_texts(self, original: str | RuleAndTests, name: str) -> tuple[str, str | None]:
        (pair,) = self._pairs(RunTestsRequest(names=[original])) if isinstance(original, str) else [original]
        _loaded(pair.rule)
        if pair.tests and pair.tests.fault:
            raise RefusedError(f"{pair.tests.path}: {pair.tests.fault}")
        return renamed(pair.rule.text, name), pair.tests.text if pair.tests else None


def _loaded(origin: RuleText) -> Rule:
    file = load_rule(origin)
    if not file.rule:
        raise RefusedError(
            f"the rule does not load: {origin.path}:{file.errors[0].line}: {file.errors[0].message}"
        )
    return file.rule
