"""A quarter of an hour in a small synthetic fleet, which leaves rows in every table of the store."""

import json
from datetime import timedelta

from aggregates.admission import admitting
from fleet_memory.derive.ties import tie_session
from fleet_memory.facts.store import make_suspect
from fleet_memory.graph.synced import records
from fleet_memory.ingest.discover import find_sources
from fleet_memory.ingest.importer import Importer
from fleet_memory.ingest.tally import IngestTally
from harness_policy.times import DAY, MINUTE, SECOND, to_datetime
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from policy_service.api.admin import RunEvidenceRequest
from policy_service.api.agents import HookRequest
from policy_service.api.events import ExportRequest, IngestRequest, SendRequest
from policy_service.api.facts import Assertion, Retraction
from policy_service.api.live import ClearRequest, VerdictRequest
from policy_service.config.home import Home
from policy_service.features.allow import AllowRequest
from policy_service.features.episodes import EpisodeJob
from policy_service.features.fires import FiresRequest
from policy_service.features.proposals.models import PrepareRequest
from policy_service.features.schedules.records import JobRecord
from policy_service.features.schedules.scheduler import Scheduler
from policy_service.features.team.hub import hub_of
from policy_service.features.team.messages import Changes, MemberFire, MemberReport
from policy_service.processes.run_files import Ending, Grant, RunFile, RunFiles
from policy_service.runtime.actions import Outbox
from policy_service.runtime.rule_sources import synced_repo
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.git import Clone
from policy_service.workflows.jobs import scheduled_jobs
from starter_pack import RULES_FOLDER
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.fleet_memory.supervisor.lines import ledger
from tests.policy_service.features.mcp.callers import open_run
from tests.policy_service.features.proposals.drafts import draft
from tests.policy_service.memory.agents import Agent
from tests.policy_service.runtime.enforcing import drain
from tests.policy_service.runtime.following import add, following
from tests.support import START, event, rule_text, write_events, write_rule

APP = "forge.example/acme/app"

_HOLDING = 'count({"harness": event.harness, "tool": "deploy"}, duration("1d")) >= 2'
_POLICY = """\
[memory]
consolidators = ["tidy"]

[memory.rules]
enforce = ["redeploy@{redeploy}", "failing", "destructive-command", "handing-back"]
disable = ["cross-run-churn"]
shadow_period = "7d"
journal_retention = "45d"

[sources]
follow = ["~/transcripts"]
verify_commands = ["just ci"]

[repos]
"local/app" = "forge.example/acme/app"

[policy_repo.ops]
remote = "https://forge.example/acme/policy.git"

[one_shot.tidy]
schedule = "0 4 * * *"
command = "claude-code"
prompt = "Look at the suspect facts."
model = "model-1"
max_cost_usd = 0.5
timeout = "10m"
"""


def live_through(user):
    """Fill the folder `user`, which must be HOME. Gives the time at the end."""
    home = Home.at(user / "harness-policy")
    _configure(home)
    _earlier_sessions(user / "transcripts")
    with following(home.state_folder) as live:
        _history(live, user)
        _sessions(live, user / "transcripts")
        _fires(live)
        _hooks(live)
        _jump(live)
        _synced_repo(live)
        _facts(live)
        assert live.api.proposals.store(draft("mined", "deploy", evidence=["api#1"])).stored
        _schedules(live)
        live.wait(12 * MINUTE)
        EpisodeJob(live.service).step()
        _member(live)
        _collision(live)
        _exports(live, user)
        _unfinished_work(live, user)
    return live.clock.now


def _configure(home):
    file = write_rule(home.rules_folder, _HOLDING, "redeploy", level="hold", target="harness", cooldown="1d")
    write_rule(home.rules_folder, 'event.session == "hooked"', "handing-back", on="turn_end", level="deny")
    home.config_file.write_text(_POLICY.format(redeploy=load_rule(RuleText.read(file)).rule.hash[:16]))
    workspace = Workspace(home)
    clone = Clone(home.clone_folder("ops"), workspace.config.policy_repo["ops"], None)
    files = {"rules/failing.toml": rule_text("event.is_error", "failing", level="stop")}
    synced_repo(workspace.home, workspace.config, "ops").accept(clone.commit(files, [], "Add a rule"))


def _earlier_sessions(folder):
    start = to_datetime(START - 2 * MINUTE)
    ClaudeCode("earlier", start=start).prompt().edit("a.py").reply().write(folder / "earlier.jsonl")


def _history(live, user):
    """One run is past the journal's retention."""
    old = {"harness": "old", "run": "old#1", "repo": APP, "branch": "main"}
    at = -50 * DAY / SECOND
    events = [
        event(at, "opened", **old),
        event(at + 1, action="edit", result="ok", paths=["a.py"], **old),
        event(at + 2, "closed", outcome="success", **old),
    ]
    file = write_events(user / "history.jsonl", events)
    add(user / "ledger.jsonl", ledger(-600, "opened", trigger="schedule"))
    add(user / "ledger.jsonl", ledger(-500, "closed", outcome="failed", exit_code=1, cost_usd=0.29))
    live.api.events.ingest(IngestRequest(paths=[str(file), str(user / "ledger.jsonl")]))
    assert live.service.prune()


def _sessions(live, folder):
    """Both agents edit one file. Each is left with a call that has no result yet."""
    live.step()
    start = to_datetime(live.clock.now)
    claude = ClaudeCode("claude", start=start).prompt().edit("a.py").bash("pytest -q", "1 failed", code=1)
    claude.bash("git push --force")
    codex = Codex(start=start).prompt().edit("a.py").line("response_item", type="web_search_call")
    codex.usage(900, 900)
    helper = Codex(start=start + timedelta(seconds=1), parent=codex.session).prompt().bash("just ci")
    files = {"claude": claude, "codex": codex, "subagent": helper}
    for ending in (False, True):
        if ending:
            claude.call("Bash", {"command": "pytest -q"}, call_id="claude-waits")
            codex.call("exec_command", {"cmd": "pytest -q", "workdir": codex.cwd}, call_id="codex-waits")
        for name, session in files.items():
            session.write(folder / f"{name}.jsonl")
        live.clock.now += 15 * SECOND
        live.step()


def _fires(live):
    """`api` stays held, and `web` is cleared."""
    for harness in ("api", "web"):
        own = {"harness": harness, "run": f"{harness}#1", "repo": APP, "branch": "main"}
        live.send("opened", trigger="schedule", **own)
        live.send(action="edit", result="ok", paths=["é b.py"], tokens=2**53 + 1, **own)
        live.send(tool="deploy", **own)
        live.send(tool="deploy", is_error=True, **own)
        live.send("closed", outcome="failed", cost_cents=31, **own)
    live.api.live.clear(ClearRequest(name="web"))
    fire = live.api.live.fires(FiresRequest(rule="failing")).fires[0]
    live.api.live.verdict(VerdictRequest(fire_id=fire.id, verdict="useful"))
    drain(Outbox(live.service))


def _hooks(live):
    """A session without a transcript is refused a call, allowed it, and sent back at its turn's end."""

    def refusal(event, **fields):
        live.clock.now += SECOND
        given = json.dumps({"hook_event_name": event, "session_id": "hooked", "cwd": "/w/docs", **fields})
        return live.api.agents.answer_hook(HookRequest(agent="claude-code", input=given)).rule

    assert refusal("PreToolUse", tool_name="Bash", tool_use_id="push", tool_input={"command": "git push -f"})
    fire = live.api.live.fires(FiresRequest(rule="destructive-command")).fires[-1]
    live.api.live.allow(AllowRequest(fire_id=fire.id))
    assert refusal("Stop", stop_hook_active=False)
    drain(Outbox(live.service))


def _jump(live):
    live.clock.now += DAY
    live.send(harness="ahead", run="ahead#1", tool="read")
    live.clock.now += MINUTE - DAY
    live.service.tick_and_derive()


def _synced_repo(live):
    at, merge, revert = START - DAY, "a" * 40, "b" * 40
    advance = records.Advance(
        commit=revert,
        at_us=at,
        whole=True,
        files=[records.File(path=path, blob="c" * 40, lines=30) for path in ("a.py", "requirements.txt")],
        manifests=[records.Manifest(path="requirements.txt", versions={"pypi/widget": "1.2"})],
        reverts=[records.Revert(commit=revert, target=merge, landed=merge, at_us=at)],
    )
    pull = records.PullRequest(
        number=1,
        branch="cache",
        created_us=at - 3,
        updated_us=at,
        merge_commit=merge,
        merged_us=at - 1,
        reviews=[records.PullReview(reviewer="reviewer", state="approved", at_us=at - 2)],
    )
    update = records.RepoUpdate(repo=APP, branch="main", previous="", advance=advance, pulls=[pull])
    live.api.graph.apply_sync(update)


def _facts(live):
    def working(run, *roles):
        live.send(harness=run.partition("#")[0], run=run, repo=APP, action="read")
        return run, open_run(live.service.home.state_folder, run, grant=Grant(roles, "model-1"))[1]

    finder, doubter, tidier = (
        Agent(live, run, APP, token)
        for run, token in (working("a#1"), working("b#1"), working("tidy#1", "consolidator"))
    )
    fact = finder.records("The cache test fails on Mondays", anchors=["a.py:5-7"], evidence=["run:a#1"])
    doubter.ask("recall")
    doubter.ask("vote_fact", id=fact, stance="contradict", reason="It passed")
    with live.service.writing() as db, admitting(db):
        make_suspect(db, fact, "anchor_changed", live.clock.now)
    tidier.ask("reverify_fact", id=fact, verdict="renew")
    wrong = live.api.facts.assert_fact(
        Assertion(subject="tool:make", predicate="slow", value="Always", scope="fleet")
    )
    live.api.facts.retract(Retraction(id=wrong.id, reason="It is not"))
    for each in (finder, doubter, tidier):
        RunFiles(live.service.home).forget(each.run)  # The file names a process of the writer's.


def _schedules(live):
    home = live.service.home
    Scheduler(home, live.clock, lambda: scheduled_jobs(live.service.config)).step()
    record = JobRecord(home, "tidy")
    with record.lock():
        record.begin("manual", live.clock.now)
        record.name_run("tidy#1")
        record.end(live.clock.now, "failed", "it ran out of budget", 1)


def _member(live):
    """The service is a hub too, and a member reports an event with its own fire."""
    names = {"harness": "far", "run": "far#1", "repo": APP}
    fire = MemberFire(
        rule="own", hash="d" * 64, time_us=live.clock.now, event_id="far", target="far#1", mode="active",
        declared_level="notify", level="notify", action="notify", aggregates=[], message="own fired",
        branch="", path="", **names,
    )  # fmt: skip
    line = json.dumps(event((live.clock.now - START) // SECOND, id="far", **names))
    changes = Changes(after="", cursor="1", live=line, fires=[fire])
    hub_of(live.service).exchange("ada", MemberReport(clock_us=live.clock.now, changes=changes))


def _collision(live):
    """It stands at the end. An edit that is heard of late has it derived again."""
    edit = {"action": "edit", "result": "ok", "paths": ["hot.py"], "repo": APP, "unsupervised": True}
    for name in ("x", "y"):
        live.send(harness=name, run=f"{name}#1", session=name, **edit)
    late = event((live.clock.now - START) // SECOND - 400, harness="y", run="y#1", session="y", **edit)
    assert live.api.events.send(SendRequest(lines=json.dumps(late))).admitted
    live.wait(SECOND)


def _exports(live, user):
    rule, tests = (RULES_FOLDER.parent / kind / "destructive-command.toml" for kind in ("rules", "tests"))
    texts = {"rule": RuleText(path=rule.name, text=rule.read_text())}
    texts["tests"] = RuleText(path=tests.name, text=tests.read_text())
    for kind in ("public", "private"):
        request = PrepareRequest(**texts, public=kind == "public", policy_commit="c" * 40, actor="operator")
        prepared = live.api.proposals.prepare(request)
        assert not prepared.problems, prepared.problems
        for name, text in prepared.files.items():
            add(user / "packets" / kind / name, text.encode())
    packet = live.api.admin.evidence_of_run(RunEvidenceRequest(run="api#1", actor="operator"))
    add(user / "packets" / packet.file_name, packet.text.encode())
    live.api.events.export(ExportRequest(path=user / "journal.parquet"))


def _unfinished_work(live, user):
    """The service ends before it has derived what follows from these."""
    live.clock.now += MINUTE
    seconds, service = (live.clock.now - START) // SECOND, live.service
    last = {"harness": "last", "run": "last#1", "repo": APP}
    events = [
        event(seconds, action="edit", result="ok", paths=["last.py"], **last),
        event(seconds, "edge_added", id=f"edge_added:{'0' * 24}", edge="edited", **last),
    ]
    sent = live.api.events.send(SendRequest(lines="\n".join(map(json.dumps, events))))
    assert not sent.problems, sent.problems
    add(
        user / "ledger.jsonl",
        ledger(seconds - 1, "opened", 8) + ledger(seconds, "closed", 8, outcome="success"),
    )
    with service.writing() as db:
        sources = list(find_sources([str(user / "ledger.jsonl")], print))
        Importer(db, service.config.source_settings, live.clock.now, IngestTally(), lambda _: None).read(
            sources
        )
        with admitting(db):
            tie_session(db, "earlier", "last", "last#1", live.clock.now)
    ending = Ending(live.clock.now, "success")
    RunFiles(service.home).save(RunFile("batch", "batch#1", live.clock.now - SECOND, "", ending=ending))
