import json
import re

import pytest

from harness_policy.store.database import open_store
from harness_policy.times import DAY, MINUTE
from policy_service.api.events import IngestRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from starter_pack import RULES_FOLDER
from tests.policy_service.api.proposing import prepare, published, store
from tests.support import START, make_rule, row, rule_text, write_rule

WHEN = "event.tokens >= 2"
RULE = rule_text(WHEN, message="{{run}} edited {{path}}")
TESTS = '[[case]]\nname = "two fire"\nevents = [{ at = "0s", type = "tool", tokens = 2, fires = true }]\n'
NAMES = {"repo": "zebra/ledger", "branch": "quokka-fix", "paths": ["billing/okapi.py"]}


@pytest.fixture
def fleet(home):
    store(home, [row(START + at * DAY, run=f"walrus#{at}", tokens=at % 4, **NAMES) for at in range(40)])
    return home


def test_a_new_rule_gives_its_files_and_thirty_days_of_fires(fleet):
    prepared = prepare(fleet, RULE, TESTS, rationale="It saves money.")

    rule = make_rule(WHEN)
    assert (prepared.hash, prepared.expression_hash) == (rule.hash, rule.expression_hash)
    assert prepared.title == "Add rule r"
    assert (prepared.files["rules/r.toml"], prepared.files["tests/r.toml"]) == (RULE, TESTS)
    assert "16 fires, 0.53 a day, on 16 runs." in prepared.body
    assert "| 2026-04-10 00:00:00 | `walrus#39 edited billing/okapi.py` |" in prepared.body
    assert "lint passed, tests passed, backtest passed." in prepared.body
    assert "It first serves 7d in shadow" in prepared.body
    assert "WARNING" not in prepared.body
    measured, claimed = prepared.body.split("### The proposer's claim")
    assert "saves money" not in measured
    assert "```text\nIt saves money.\n```" in claimed
    packet = json.loads(prepared.files[re.search(r"evidence verify (\S+)", prepared.body)[1]])
    assert (packet["actor"], packet["policy_commit"]) == ("bot", "c" * 40)
    assert "/drafts" not in published(prepared)


@pytest.mark.slow
def test_the_same_inputs_give_the_same_bytes(fleet):
    first, second = (prepare(fleet, RULE, TESTS, rule_text("true"), public=True) for _ in range(2))

    assert published(first) == published(second)


def test_without_history_or_tests_nothing_counts_as_passed_but_lint(home):
    prepared = prepare(home, RULE)

    assert prepared == prepare(home, RULE)
    assert "run `harness ingest`" in prepared.body
    assert "journal is empty, so nothing was replayed." in prepared.body
    assert "other thresholds" not in prepared.body
    assert "lint passed, tests **unverified**, backtest **unverified**." in prepared.body
    assert "tests/r.toml" not in prepared.files


@pytest.mark.parametrize(
    ("rule", "tests", "problem"),
    [
        (rule_text("event.nope"), None, "/drafts/rule/r.toml:4:"),
        (RULE, "[[case", "/drafts/tests/r.toml:1:"),
        (RULE, TESTS.replace("tokens = 2", "tokens = 1"), 'the case "two fire" fails'),
        (rule_text('event.repo == "zebra/ledger"'), None, '/drafts/rule/r.toml names "zebra/ledger"'),
        (RULE, f"# from billing/okapi.py\n{TESTS}", '/drafts/tests/r.toml names "billing/okapi.py"'),
    ],
)
def test_an_invalid_proposal_has_nothing_to_publish(fleet, rule, tests, problem):
    prepared = prepare(fleet, rule, tests, public=True)

    assert problem in prepared.problems[0]
    assert (prepared.title, prepared.body, prepared.files) == ("", "", {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "said"),
    [
        (rule_text("event.tokens in [1, 2]"), "8 fires gained, 8 lost, 8 kept"),
        (rule_text(WHEN, description="Other words."), "no new shadow begins"),
        ("broken", "The present version does not load"),
    ],
)
def test_a_change_is_set_against_the_present_version(fleet, baseline, said):
    prepared = prepare(fleet, RULE, baseline=baseline)

    assert prepared.title == "Change rule r"
    assert said in prepared.body


def test_a_new_message_to_agents_is_a_change_that_serves_its_shadow(home):
    store(home, [row(START, "call", run="walrus#1", tokens=2, **NAMES)])
    old, new = (rule_text(WHEN, on="call", level="deny", message=said) for said in ("Wait.", "Ask first."))

    body = published(prepare(home, new, TESTS.replace('type = "tool", ', ""), old, public=True))

    assert "**What agents are told:** Ask first." in body
    assert "The message to agents was" in body
    assert "It first serves 7d in shadow" in body
    assert "lint passed, tests passed, backtest passed." in body


def test_a_starter_is_the_present_version_of_its_name(fleet):
    prepared = prepare(fleet, rule_text(WHEN, "edit-conflict"), name="edit-conflict")

    assert prepared.title == "Replace starter rule edit-conflict"
    assert "16 fires gained, 0 lost" in prepared.body


@pytest.mark.parametrize(
    ("settings", "level", "warning"),
    [
        ('enforce = ["r"]', "stop", "after its shadow it will **stop runs"),
        ('enforce = ["r"]\nshadow_period = "0s"', "hold", "once synced it will **hold harnesses"),
        ('enforce = ["r"]', "notify", "at level notify it acts on no agent"),
        ('enforce = ["r@0123456789abcdef"]', "stop", "pinned to another version"),
        ('disable = ["r"]', "stop", "disable list"),
        ('enforce = ["r"]', "deny", "it will **refuse agents' calls"),
        ('enforce = ["r"]', "advise", "it will **give its message to agents"),
        ('enforce = ["r-2"]', "stop", None),
    ],
)
def test_the_body_opens_with_what_the_operators_lists_would_do(home, settings, level, warning):
    (home / "policy.toml").write_text(f"[memory.rules]\n{settings}\n")

    first, second, *_ = prepare(home, rule_text(WHEN, on="call", level=level)).body.splitlines()

    assert (first == "> [!WARNING]") == bool(warning)
    assert (warning or "") in second


def test_it_warns_of_a_local_rule_that_would_clash(home):
    write_rule(home / "rules", WHEN)

    assert "goes on running beside" in prepare(home, RULE).body


@pytest.mark.slow
def test_ten_thousand_fires_fit_and_are_all_in_the_evidence(home):
    store(home, [row(START, run="r", paths=["|" * 300])])
    with open_store(Home.at(home).store, write=True) as db:
        db.execute(
            "INSERT INTO journal SELECT journal.* REPLACE (seq + n AS seq, id || '-' || n AS id, "
            f"run || n AS run, time_us + n * {MINUTE} AS time_us) FROM journal, range(1, 10000) copies(n)"
        )

    prepared = prepare(home, rule_text("true", message="{{path}}"))

    listed = len(re.findall(r"^\| 2026", prepared.body, re.MULTILINE))
    assert len(prepared.body) < 59_000
    assert "10,000 fires, " in prepared.body
    assert 20 < listed <= 200
    assert f"{10_000 - listed:,} earlier fires are left out" in prepared.body
    assert [text.count("\n") for path, text in prepared.files.items() if path.endswith(".jsonl")] == [10_000]


@pytest.mark.slow
@pytest.mark.parametrize("filler", ["`", "\N{RIGHT-TO-LEFT OVERRIDE}"])
def test_the_longest_rule_and_rationale_still_fit(home, filler):
    store(home, [row(START + at * MINUTE, run=f"{at}{filler * 300}") for at in range(60)])
    rule, baseline = (rule_text(f'event.run != "{end}{filler * 4000}"', message="{{run}}") for end in "ab")

    body = prepare(home, rule, baseline=baseline, rationale=filler * 50_000).body

    assert len(body) < 59_000
    assert "60 fires, " in body
    assert body.endswith("</details>\n")


@pytest.mark.slow
def test_a_public_proposal_leaves_out_the_rationale_and_a_baseline_that_names_the_fleet(fleet):
    store(fleet, [row(START + 39 * DAY, repo="gnu-herd/narwhal")])
    baseline = rule_text('event.repo != "gnu-herd/narwhal" && event.tokens == 1', message="{{repo}}")
    telling = ["zebra", "ledger", "okapi", "walrus", "quokka", "narwhal", "saves money"]

    private, public = (
        published(prepare(fleet, RULE, TESTS, baseline, rationale="It saves money.", public=public))
        for public in (False, True)
    )

    assert [name for name in telling if name in private] == telling
    assert [name for name in telling if name in public] == []
    assert "16 fires gained, 8 lost" in public


def test_no_name_of_the_real_samples_is_in_a_public_proposal(home, samples):
    connect(home=Home.at(home)).events.ingest(IngestRequest(paths=[str(samples / "context-evaluator")]))
    with open_store(Home.at(home).store, write=False) as db:
        found = db.execute("SELECT DISTINCT unnest([repo, branch, harness, run] || paths) FROM journal")
        # A lone word such as `main` or `src` may as well be the report's own.
        names = {name for (name,) in found.fetchall() if re.search(r"\w[/.-]\w", name)}
    names |= {"agents-md-evaluator", "context-evaluator", "RemediateTab"}
    message = "{{repo}} {{branch}} {{path}} {{harness}} {{run}}"
    churn = (RULES_FOLDER / "cross-run-churn.toml").read_text().replace(">= 4", ">= 2")
    churn = churn.replace('"collision_started"', '"edge_added"')  # So that it fires on many files.
    proposals = [
        {"rule": churn, "name": "cross-run-churn"},
        {
            "rule": rule_text('event.action == "edit"', target="harness", cooldown="1m", message=message),
            "baseline": rule_text('event.action == "read"', target="node", message=message),
        },
    ]

    for proposal in proposals:
        private, public = (published(prepare(home, **proposal, public=public)) for public in (False, True))

        assert sum(name in private for name in names) > 20
        assert [name for name in names if name in public] == []


def test_a_journal_with_only_older_events_is_not_called_empty(fleet):
    with open_store(Home.at(fleet).store, write=True) as db:
        db.execute("INSERT INTO live_ticks VALUES (1000, ?)", [START + 100 * DAY])

    prepared = prepare(fleet, RULE, public=True)

    assert "no event in its last 30 days" in prepared.body
    assert [warning[:44] for warning in prepared.warnings] == ["the journal has nothing in its last 30 days,"]
