import asyncio
import signal

import pytest
from textual.events import AppBlur, AppFocus

from policy_service.api.facts import FactFilter, FactPaging
from policy_service.api.proposals import ProposalFilter
from policy_service.config.home import Home
from policy_service.features.fires import FiresRequest
from tests.cli.console.driving import in_event_loop, opened
from tests.cli.console.scene import AS_SHOWN, PENDING, REPO

pytestmark = pytest.mark.system

WIDE = (160, 50)


@in_event_loop
async def test_a_veto_clock_starts_only_for_a_fact_that_is_on_screen(fleet):
    """It comes first, since any look at the feed starts clocks."""

    def running():
        return sum(
            each.veto.state == "running" for each in fleet.api.facts.pending(FactPaging(tell=False)).facts
        )

    async with opened(fleet.home, "rules", size=(80, 16)) as operator:
        await operator.sees("Feed (")
        await operator.reloads()
        assert running() == 0, "the feed is behind another screen"

        operator.app.post_message(AppBlur())
        await operator.until(lambda: not operator.app.app_focus)
        operator.app.action_choose(0)
        await operator.sees("not started")
        await operator.reloads()
        assert running() == 0, "the terminal is behind another window"

        operator.app.post_message(AppFocus())
        await operator.sees("m left")
        await operator.reloads()
        assert 0 < running() == operator.screen.count("takes minutes") < PENDING

        await operator.resize(*WIDE)
        await operator.until(lambda: operator.screen.count("m left") == PENDING)
        assert running() == PENDING


@in_event_loop
async def test_the_feed_clears_judges_and_discards(fleet):
    api = fleet.api
    async with opened(fleet.home) as operator:
        await operator.choose("no-bad")
        await operator.press("c")
        await operator.sees("Clear the hold of no-bad on the harness beta?")
        await operator.press("enter", "n")
        assert api.live.holds().holds
        await operator.press("c", "y")
        await operator.sees("Cleared the hold")
        assert not api.live.holds().holds

        await operator.choose("gamma#1")
        await operator.press("n")
        await operator.sees("Judged noise")
        assert [each.verdict for each in api.live.fires(FiresRequest(rule="on-trial")).fires] == ["noise"]

        await operator.choose("backtest: 1 fire")
        await operator.press("enter")
        await operator.sees("Claim (untrusted)")
        await operator.press("x", "y")
        await operator.sees("Discarded the proposal rare")
        assert not api.proposals.listing(ProposalFilter()).proposals


@in_event_loop
async def test_a_fact_leads_to_its_votes_and_is_retracted(fleet):
    async with opened(fleet.home, "facts", WIDE) as operator:
        await operator.choose("A full moon")
        await operator.press("enter")
        await operator.sees("Votes", "for h#5 ant-2", "Events")
        await operator.press("x", "y")
        await operator.sees("Status retracted")
    [fact] = fleet.api.facts.listing(FactFilter(statuses=["retracted"])).facts
    assert fact.value == "A full moon"


@in_event_loop
async def test_three_hops_from_a_collision_and_back(fleet):
    steps = [("cart.py", "file cart.py"), ("alpha#1", "run alpha#1"), (REPO, f"repo {REPO}")]
    async with opened(fleet.home, "board", WIDE) as operator:
        crumbs = ["Board"]
        for row, crumb in steps:
            await operator.choose(row)
            await operator.press("enter")
            crumbs.append(crumb)
            await operator.sees(" › ".join(crumbs))  # noqa: RUF001
        for row, _ in reversed(steps):
            await operator.press("backspace")
            await operator.until(lambda row=row: row in operator.screen.partition("▌")[2].splitlines()[0])
        assert len(operator.app.trail) == 1
        await operator.press("enter")
        await operator.choose("beta#1")
        await operator.press("w")
        await operator.sees("what happened", "Collided cart.py with alpha#1")


@in_event_loop
async def test_a_rule_leads_to_its_fire_the_explanation_and_the_files(fleet):
    async with opened(fleet.home, "rules", WIDE) as operator:
        await operator.choose("on-trial")
        await operator.press("d")
        await operator.sees("Description", "event.is_error")
        await operator.press("backspace", "b")
        await operator.sees("Would have fired 1")
        await operator.press("backspace", "enter")
        await operator.choose("gamma#1")
        await operator.press("enter")
        await operator.sees("why on-trial fired", "event.is_error")
        await operator.press("f")
        await operator.sees("files of gamma#1", AS_SHOWN)


@in_event_loop
async def test_a_citation_is_followed_and_an_invented_one_is_marked(fleet):
    async with opened(fleet.home, "ask") as operator:
        await operator.press("a")
        await operator.enters("Who edited the cart?")
        await operator.sees("run:ghost#9 (invented)", "[red]Sure[/]")
        await operator.choose("run:alpha#1")
        await operator.press("down", "enter")
        assert operator.app.place.page.title == "answer"
        await operator.press("up", "enter")
        await operator.sees("run alpha#1", "cart.py")


@in_event_loop
async def test_markup_and_escapes_stay_text(fleet):
    async with opened(fleet.home, "board", WIDE) as operator:

        async def shows_it(*keys, beside):
            await operator.press(*keys)
            await operator.sees(beside, AS_SHOWN)
            assert "\x1b" not in "".join(operator.lines)

        await operator.choose("gamma")
        await shows_it(beside="Collisions")
        await shows_it("f", beside="← edited")
        await operator.press("5")
        await operator.choose("flaky")
        await shows_it(beside="Validity")
        await shows_it("enter", beside="Votes")
        await shows_it("x", beside="Retract")


@in_event_loop
async def test_it_carries_on_through_a_restart_of_the_service(fleet):
    async with opened(fleet.home, "graph") as operator:
        await operator.sees("● live")
        fleet.stop(signal.SIGKILL)
        await operator.sees("○ no service")
        await operator.press("g")
        await operator.enters("run:beta#1")
        await operator.sees("run beta#1", "cart.py")
        await asyncio.to_thread(fleet.start)
        await operator.sees("● live", "run beta#1", "cart.py")


@in_event_loop
async def test_empty_screens_say_what_to_do(home):
    advice = {
        "1": "The service evaluates",
        "2": "harness exec",
        "4": "harness ingest",
        "5": "harness mcp",
        "6": "Press a",
    }
    async with opened(Home.at(home)) as operator:
        for key, said in advice.items():
            await operator.press(key)
            await operator.sees(said, "q quit")
