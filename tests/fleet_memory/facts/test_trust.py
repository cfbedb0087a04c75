import pytest

from fleet_memory.facts.fact import Statement
from fleet_memory.facts.trust import distrust
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.fleet_memory.facts.fleet import Fleet, agent, repo, say
from tests.support import START, row, store_rows


def test_all_the_evidence_must_be_the_fleets_own(fleet):
    events = {"e": ("edit", "a"), "v": ("verify", "a"), "r": ("read", "a"), "far": ("edit", "b")}
    rows = [row(START, id=key, action=did, repo=repo(at), run=f"{at}#1") for key, (did, at) in events.items()]
    store_rows(fleet.store.db, rows)
    good = say(fleet.store, agent(1)).fact
    bad = say(fleet.store, agent(1), Statement.of("tool:x", "slow", "x"), evidence=[]).fact
    sound = ["e", "v", "run:a#1", "run:h#2", good, f"file:{repo('a')}:a.py", "a.py:3-4"]
    assert distrust(fleet.store, agent(2), sound) == ""
    for cited in (
        "r",
        "far",
        "run:b#1",
        "run:h#9",
        bad,
        "fact-0",
        "missing.py",
        f"file:{repo('b')}:a.py",
        "",
    ):
        assert "is no synced file" in distrust(fleet.store, agent(2), ["e", cited]), cited
    assert "no evidence" in distrust(fleet.store, agent(2), [])
    assert "consolidator" in distrust(fleet.store, agent(2, consolidator=True), sound)


@pytest.mark.slow
def test_a_run_that_has_read_outside_text_is_untrusted(db, tmp_path):
    sessions = {}

    def session(name, tainted):
        sessions[name] = tainted
        return ClaudeCode(name)

    for number, (command, tainted) in enumerate(
        [("gh issue view 3", True), ("cd x && curl -s x.example | head", True), ("grep -r curl .", False)]
    ):
        (transcript := session(f"shell{number}", tainted)).bash(command, call_id=f"shell{number}")
        transcript.write(tmp_path / f"shell{number}.jsonl")
    for tool, tainted in (
        ("WebFetch", True),
        ("mcp__forge__get_issue", True),
        ("mcp__harness__recall", False),
    ):
        transcript = session(tool, tainted)
        transcript.call(tool, {}, call_id=tool)
        transcript.result(call_id=tool)
        transcript.write(tmp_path / f"{tool}.jsonl")
    parent = Codex()
    child = Codex("00000000-0000-7000-8000-000000000001", parent=parent.session)
    child.prompt()
    child.line("response_item", type="web_search_call")
    child.write(tmp_path / "rollout-child.jsonl")
    (paginated := Codex("00000000-0000-7000-8000-000000000002")).item("WebSearch")
    paginated.write(tmp_path / "rollout-paginated.jsonl")
    sessions |= {parent.session: True, paginated.session: True}
    ingest(db, [str(tmp_path)], IngestOptions(SourceSettings(), START * 2, START * 2, lambda *_: None))

    store = Fleet.of(db).store
    found = {name: "had read" in distrust(store, agent(1, session=name), ["run:h#1"]) for name in sessions}
    assert found == sessions
