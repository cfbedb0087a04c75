"""Finding the run or branch whose story the operator or an agent asks for."""

from aggregates.journal import Span, cut
from backtest.explain.fires import add_details, add_logged_details
from backtest.fires import describe_fires
from fleet_memory.graph.why.branch import BranchStory, branch_story
from fleet_memory.graph.why.story import RuleFires, RunStory, find_runs, imported_rows, story_of
from harness_policy.errors import UsageError
from harness_policy.nodes import parse_node
from harness_policy.store.sql import Database
from harness_policy.text import clipped, storable
from policy_engine.evaluation.matches import cooldown_scope
from policy_engine.evaluation.replay import replay
from policy_engine.levels import effective_level
from policy_engine.live.fire_views import fires_of_runs, judged_fires
from policy_engine.live.holds import open_holds
from policy_service.runtime.policy import RuleChoice, chosen_rules
from policy_service.runtime.workspace import Showing, Workspace


def run_story(workspace: Workspace, name: str, show: Showing = "no", *, backtest: bool = False) -> RunStory:
    with workspace.reading_log("operator", show) as db:
        runs, is_session = find_runs(db, storable(name))
        story = story_of(db, runs[0], _logged(db, runs), open_holds(db))
        story.session_runs = runs if is_session else []
        story.backtest_fired = _backtested(workspace, db, runs) if backtest else []
        return story


def _logged(db: Database, runs: list[str]) -> list[RuleFires]:
    fired = [RuleFires(**each._asdict()) for each in fires_of_runs(db, runs)]
    if fired:
        latest = judged_fires(db, "id = $id", {"id": fired[0].fire_id})
        add_logged_details(db, latest)
        fired[0].details = latest[0].details
    return fired


def _backtested(workspace: Workspace, db: Database, runs: list[str]) -> list[RuleFires]:
    if not (imported := imported_rows(db, runs)):
        return []
    (span, seqs), enforce = imported, workspace.config.memory.rules.enforce
    rules = [entry.file.rule for entry in chosen_rules(workspace, RuleChoice()) if entry.file.rule]
    fired: list[RuleFires] = []
    for rule in sorted(rules, key=lambda rule: rule.level, reverse=True):
        if rule.on == "tick":
            continue
        level = effective_level(rule.name, rule.hash, rule.level, enforce)
        # A fire just before the run may have started a cooldown.
        slices = cut(db, Span(span.since - rule.fire_cooldown, span.until))
        tally = replay(db, rule, slices, [], cooldown_scope(rule.target, level))
        own = [(match, key) for match, key in tally.fires if match[1] in seqs]
        if not own:
            continue
        tally.fires = own[-1:]
        (fire,) = describe_fires(db, rule, level, tally)
        if not fired:
            add_details(db, rule, [fire])
        fired.append(
            RuleFires(
                rule=rule.name,
                action=rule.level,
                fires=len(own),
                fire_id=fire.id,
                message=rule.description if rule.level.answers else fire.message,
                details=fire.details,
            )
        )
    return fired


def story_of_branch(workspace: Workspace, named: str) -> BranchStory:
    name = storable(named)
    repo, branch = parse_node(name).parts if name.startswith("branch:") else name.partition("@")[::2]
    if not repo or not branch:
        raise UsageError(f'"{clipped(name, 200)}" names no branch; write REPO@BRANCH')
    with workspace.reading_log() as db:
        return branch_story(db, repo, branch)
