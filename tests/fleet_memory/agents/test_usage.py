"""Models, tokens and costs. The prices are the makers' list prices for June 2026, or the date given."""

import json
from datetime import UTC, datetime
from itertools import permutations
from pathlib import Path

import genai_prices
import pytest

from aggregates.journal import Span
from backtest import wording
from fleet_memory.agents.base import HookContext
from fleet_memory.agents.formats import Readers
from fleet_memory.agents.prices import Used, cost_of
from fleet_memory.calls.call import ToolCall
from fleet_memory.derive.lookups import unpriced_models
from fleet_memory.settings import SourceSettings
from harness_policy.store.database import scratch_store
from harness_policy.times import DAY, NEVER, to_micros
from policy_service.features.doctor.activity import check_prices
from policy_service.features.ingest import result_of
from tests.backtest.test_run import backtest
from tests.fleet_memory.agents.builders import START, ClaudeCode, Codex
from tests.fleet_memory.agents.reading import observe
from tests.fleet_memory.ingest.test_namesakes import take

SONNET = "claude-sonnet-4-5-20250929"


def using(session, model=SONNET, **usage):
    """Gives every message so far that model and usage."""
    for record in session.records:
        if record["type"] == "assistant":
            record["message"] |= {"model": model, "usage": usage}
    return session


def total(transcript, field):
    return sum(getattr(each, field) for each in observe(transcript, starts=True))


def in_journal(db, field):
    return db.execute(f"SELECT sum({field}) FROM journal").fetchone()[0]


@pytest.mark.parametrize("model", [SONNET, "claude-opus-4-6", "gpt-5.4", "us.anthropic.claude-opus-4-6-v1"])
@pytest.mark.parametrize("month", [2, 6])
@pytest.mark.parametrize("cache_read", [0, 199_400, 199_401, 300_000])
def test_cached_rates_give_what_the_library_calculates(model, month, cache_read):
    when = datetime(2026, month, 1, 9, 10, tzinfo=UTC)
    usage = genai_prices.Usage(
        input_tokens=600 + cache_read,
        cache_write_tokens=500,
        cache_write_1h_tokens=300,
        cache_read_tokens=cache_read,
        output_tokens=70,
    )
    provider = "aws" if model.startswith("us.") else None
    wanted = genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=when)
    found = cost_of(Used(100, 200, 300, cache_read, 70), model, to_micros(when))
    assert found.nanos == round(wanted.total_price * 10**9) > 0


def test_each_sort_of_token_has_its_price_and_starts_have_only_the_model():
    session = using(
        ClaudeCode().prompt().bash("git push"),
        input_tokens=10_000,  # 3 cents
        cache_creation_input_tokens=50_000,
        cache_creation={"ephemeral_1h_input_tokens": 10_000},  # 6, and 15 for the rest
        cache_read_input_tokens=100_000,  # 3
        output_tokens=2000,  # 3
        server_tool_use={"web_search_requests": 2},  # 2
    )
    found = [(each.type, each.model, each.cost_cents) for each in observe(session)[1:]]
    assert found == [("attempt", SONNET, 0), ("tool", SONNET, 32), ("mark", SONNET, 0)]


def test_fractions_of_a_cent_add_up_and_a_message_is_charged_once():
    session = ClaudeCode().prompt()
    for number in range(100):
        session.reply(stop=None, message=f"m{number}").bash("ls", message=f"m{number}")
    assert total(using(session, output_tokens=100), "cost_cents") == 15


def test_tiny_subagents_are_not_all_rounded_away():
    agents = [using(ClaudeCode(agent=f"a{n}").prompt().reply(), output_tokens=200) for n in range(200)]
    assert sum(total(each, "cost_nanos") for each in agents) == 60 * 10**7
    assert sum(total(each, "cost_cents") for each in agents) == pytest.approx(60, abs=15)


def test_an_advisor_counts_at_its_own_price_or_is_named(db, tmp_path):
    def advised(advisor):
        own = {"type": "message", "output_tokens": 1000}
        advice = {"type": "advisor_message", "model": advisor, "input_tokens": 90_000, "output_tokens": 4000}
        return using(ClaudeCode().prompt().bash("ls"), output_tokens=2000, iterations=[own, advice, own])

    assert total(advised("claude-opus-4-6"), "tokens") == 96_000
    assert total(advised("claude-opus-4-6"), "cost_cents") == 3 + 45 + 10
    assert take(db, advised("oracle-9").write(tmp_path / "s1.jsonl")).unpriced_models == {"oracle-9"}
    assert (in_journal(db, "cost_cents"), unpriced_models(db, 0, NEVER)) == (3, ["oracle-9"])


@pytest.mark.slow
def test_a_side_question_adds_only_its_own_usage_in_any_order(tmp_path):
    parent = ClaudeCode().prompt().bash("ls").reply(stop=None).prompt().bash("pwd").reply()
    aside = ClaudeCode(agent="aside_question-1", start=parent.now)
    aside.records = [each | {"isSidechain": True} for each in using(parent, output_tokens=2000).records]
    using(aside.prompt("Why?").reply(), output_tokens=2000)
    paths = parent.write(tmp_path / "s1.jsonl"), aside.write(tmp_path / "s1/subagents/agent-aside.jsonl")
    for batches in ([paths], *permutations([path] for path in paths)):
        with scratch_store() as db:
            for batch in batches:
                take(db, *batch)
            assert (in_journal(db, "tokens"), in_journal(db, "cost_cents")) == (10_000, 15)


@pytest.mark.parametrize("skipped", [0, 1])
def test_a_spawned_thread_does_not_count_its_parents_history(skipped):
    parent = Codex().prompt().bash("ls").usage(100, 100).reply()
    child = Codex(start=parent.now, parent=parent.session)
    child.records += parent.records[skipped:]
    assert total(child.prompt().bash("pwd").usage(150, 50).reply(), "tokens") == 50


def test_codex_is_priced_by_its_turns_model_and_service_tier():
    thread = Codex(start=START.replace(month=11)).prompt().line("turn_context", model="gpt-5.4")
    thread.usage(10_000, 10_000).bash("ls")
    thread.event("thread_settings_applied", thread_settings={"service_tier": "priority"})
    thread.usage(20_000, 10_000).bash("ls")
    calls = [(each.model, each.cost_nanos) for each in observe(thread) if each.type == "tool"]
    assert calls == [("gpt-5.4", 152_250_000), ("gpt-5.4", 304_500_000)]


def test_a_loop_of_polls_reports_its_usage_while_it_goes_on():
    thread = Codex().prompt().line("turn_context", model="gpt-5.4")
    thread.call("exec_command", {"cmd": "make serve"}).running(7)
    for number in range(1, 301):
        thread.usage(1000 * number, 1000).call("write_stdin", {"session_id": 7, "chars": ""}).running(7)
    reader = Readers(SourceSettings()).open("codex", Path("t.jsonl"), None)
    for line in thread.lines():
        reader.feed(line)
    so_far = reader.drain(to_micros(thread.now)).observations
    assert sum(each.tokens for each in so_far) >= 280_000
    assert sum(each.cost_cents for each in so_far) >= 480
    assert len(so_far) < 20
    assert total(thread, "tokens") == 300_000


def test_a_hooked_start_has_the_model_of_the_transcript_so_far(tmp_path):
    readers = Readers(SourceSettings())
    reader = readers.of_agent("claude-code", tmp_path, None)
    for line in using(ClaudeCode().prompt().bash("ls"), output_tokens=9000).lines()[:-1]:
        reader.feed(line)
    start = readers.of_agent("claude-code", tmp_path, reader.state()).hooked_attempt(
        "c", ToolCall("Bash", {"command": "ls"}), HookContext("s1", "/w/app", "", None), to_micros(START)
    )
    assert (start.model, start.cost_cents) == (SONNET, 0)


@pytest.mark.slow
def test_a_supervised_run_costs_what_its_ledger_says_in_any_order(tmp_path):
    line = {"v": 1, "harness": "nightly", "run_id": 1, "sessions": [{"id": "s1"}]}
    opened = line | {"seq": 1, "type": "opened", "at": "2026-06-01T09:00:00Z"}
    closed = line | {"seq": 2, "type": "closed", "at": "2026-06-01T09:05:00Z", "cost_usd": 0.2}
    ledger = tmp_path / "ledger.jsonl"
    ledger.write_text(f"{json.dumps(opened)}\n{json.dumps(closed)}\n")
    transcript = using(ClaudeCode().prompt().bash("ls"), output_tokens=10_000).write(tmp_path / "s1.jsonl")
    for order in permutations([ledger, transcript]):
        with scratch_store() as db:
            for path in order:
                take(db, path)
            query = "SELECT type, cost_cents FROM journal WHERE cost_cents > 0 ORDER BY at_us"
            assert db.execute(query).fetchall() == [("tool", 15), ("closed", 5)]


def test_a_model_without_a_price_is_named_wherever_cost_matters(db, tmp_path):
    tally = take(
        db, using(ClaudeCode().prompt().reply(), "oracle-9", output_tokens=5).write(tmp_path / "s.jsonl")
    )
    assert result_of(tally, []).unpriced_models == ["oracle-9"]
    span = Span(to_micros(START), to_micros(START) + DAY)
    assert "oracle-9" in next(check_prices(db, span.until)).problem
    assert list(check_prices(db, span.until + 7 * DAY)) == []
    assert "oracle-9" in wording.warnings(backtest(db, 'sum("cost_cents", {}, duration("1d")) > 5', span))[0]
    assert wording.warnings(backtest(db, "event.tokens > 5", span)) == []


def test_a_daily_limit_sees_the_cost_of_the_turn_under_way(db, tmp_path):
    session = ClaudeCode().prompt().bash("ls").bash("ls").bash("ls", call_id="third")
    take(db, using(session, output_tokens=40_000).write(tmp_path / "s1.jsonl"))
    when = 'sum("cost_cents", {"repo": event.repo}, duration("24h")) >= 100'
    fires = backtest(db, when, Span(0, to_micros(session.now)), on="call").fires
    assert [fire.event_id for fire in fires] == ["attempt:claude-code:third"]
