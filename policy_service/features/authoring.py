"""A rule's files and tests, and capturing a test case from history."""

from contextlib import suppress
from pathlib import Path

from backtest.explain.results import Explanation
from backtest.testing.files import RuleAndTests, stray_tests, tests_file_of
from backtest.testing.results import Captured
from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.times import format_time, to_micros
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import FireRef, Rule, as_fire_id
from policy_engine.rules.source import RuleText
from policy_service.runtime.policy import RuleChoice, chosen_rules, with_tests
from policy_service.runtime.workspace import Showing, ShowingRequest, Workspace
from starter_pack import RULES_FOLDER


class RunTestsRequest(Model):
    """Loaded rules by name, and files. With neither, every loaded rule that is not silenced."""

    names: list[str] = []
    files: list[RuleAndTests] = []


class CaptureRequest(RunTestsRequest, ShowingRequest):
    """For one rule, which a fire id can name by itself."""

    event: str
    """An event's id, or a fire's."""


def _loaded(origin: RuleText) -> Rule:
    file = load_rule(origin)
    if not file.rule:
        raise RefusedError(
            f"the rule does not load: {origin.path}:{file.errors[0].line}: {file.errors[0].message}"
        )
    return file.rule


def capture_case(workspace: Workspace, request: CaptureRequest) -> Captured:
    from backtest.testing.capture import MAX_CAPTURED_EVENTS, capture, surroundings_of
    from policy_service.features.explain import ExplainRequest, explain

    fire = as_fire_id(request.event)
    pair = _only_pair(workspace, request, fire)
    rule, choice = _loaded(pair.rule), RuleChoice(files=[pair.rule])
    if rule.program.text_fields and request.commands == "no":
        raise RefusedError(
            f'"{rule.name}" reads command text, so a case without it would not behave as history did; add '
            "--commands and read the case before you share it, or write one by hand with made-up commands"
        )
    show: Showing = "no" if request.commands == "no" else "yes"
    own_fire = fire and fire.rule == rule.name and rule.hash.startswith(fire.hash_prefix)

    def explained(**which: str | None) -> Explanation:
        asked = ExplainRequest.model_validate(
            {"rule": choice, "commands": show, "most_rows": MAX_CAPTURED_EVENTS, **which}
        )
        return explain(workspace, asked)

    def explain_earlier(event_id: str) -> Explanation:
        # Rows from before the replay began are counted too, and have no verdict within it.
        with suppress(UsageError):
            since, until = subject.cooldown.replayed_since or subject.row.at, subject.row.at
            return explained(
                event_id=event_id, since=format_time(to_micros(since)), until=format_time(to_micros(until))
            )
        return explained(event_id=event_id)

    if own_fire:
        subject = explained(fire_id=request.event)
    else:
        subject = explained(event_id=fire.event_id if fire else request.event)
    tests = pair.tests or RuleText(path=str(tests_file_of(Path(pair.rule.path))))
    with workspace.reading(show=show) as db:
        around = None if subject.verdict == "wrong_kind" else surroundings_of(db, rule, subject.row)
    captured = capture(rule, subject, explain_earlier, around, tests)
    if show == "yes":
        captured.notes.append("The case holds real command text; read it before you share it.")
    if fire and not own_fire:
        captured.notes.append("That fire was of another rule or version; the case shows what this one does.")
    return captured


def rules_and_tests(workspace: Workspace, request: RunTestsRequest) -> list[RuleAndTests]:
    pairs = []
    if request.names or not request.files:
        entries = chosen_rules(workspace, RuleChoice(names=request.names))
        pairs = [with_tests(workspace, entry) for entry in entries]
    if not request.names and not request.files:
        pairs += stray_tests(workspace.home.rules_folder)
    return list({pair.rule.path: pair for pair in (*pairs, *request.files)}.values())


def _only_pair(workspace: Workspace, request: RunTestsRequest, fire: FireRef | None) -> RuleAndTests:
    pairs = rules_and_tests(workspace, request)
    if fire and len(pairs) > 1:
        pairs = [pair for pair in pairs if pair.rule.stem == fire.rule]
        pairs = pairs or rules_and_tests(workspace, RunTestsRequest(names=[fire.rule]))
    if len(pairs) != 1:
        raise UsageError("--capture adds a case to one rule; give its name or its file")
    origin = pairs[0].rule
    if pairs[0] not in request.files:
        (entry,) = chosen_rules(workspace, RuleChoice(names=[origin.stem]))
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


def copied_texts(workspace: Workspace, original: str | RuleAndTests, name: str) -> tuple[str, str | None]:
    from backtest.testing.case_text import renamed

    (pair,) = (
        rules_and_tests(workspace, RunTestsRequest(names=[original]))
        if isinstance(original, str)
        else [original]
    )
    _loaded(pair.rule)
    if pair.tests and pair.tests.fault:
        raise RefusedError(f"{pair.tests.path}: {pair.tests.fault}")
    return renamed(pair.rule.text, name), pair.tests.text if pair.tests else None
