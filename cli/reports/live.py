"""The fire log, the holds and a verification in the terminal."""

import json
from collections import Counter

from backtest.wording import command_text, detail_lines, moment
from cli.output import report
from cli.reports.layout import labelled, print_details
from harness_policy.text import counted, printable
from policy_engine.levels import Action
from policy_engine.verify.replay import Verification
from policy_service.api.live import Cleared
from policy_service.features.allow import Allowance
from policy_service.features.fires import FireList, ListedHold

_MOST_DIFFERENCES = 20
_SIDES = {"log": "logged, but not replayed", "replay": "replayed, but not logged"}


def print_fires(result: FireList) -> None:
    """Ids are never folded, so that they can be copied."""
    with report() as out:
        for fire in result.fires:
            done: str = "shadow" if fire.mode == "shadow" else fire.action
            if fire.level != fire.declared_level and fire.mode == "active":
                done += f" ({fire.declared_level} if enforced)"
            elif (
                fire.mode == "active"
                and fire.action not in (Action(fire.level), Action.NONE)
                and not fire.member_action
            ):
                done += f" ({fire.action.description})"
            if fire.member_action and fire.mode == "active":
                done = f"{done}, and on its machine " * (fire.action is not Action.NONE) + fire.member_action
            if fire.allowed_at:
                done += f" (allowed at {moment(fire.allowed_at)})"
            where = fire.machine and f"from {fire.machine}"
            words = (
                moment(fire.at),
                fire.rule,
                fire.target,
                where,
                done,
                fire.verdict and f"judged {fire.verdict}",
            )
            out.print(printable("  ".join(filter(None, words))), style="bold", soft_wrap=True)
            labelled(out, "", fire.message, margin=2)
            print_details(out, detail_lines(fire.details, fire.at) or {"Call": command_text(fire)}, 2)
            labelled(out, "", fire.id, margin=2, style="dim")
        shown, more = len(result.fires), ""
        if shown < result.total:
            more = f"; these are the latest {shown:,} (--limit N for more)"
        out.print()
        labelled(out, "", f"{counted(result.total, 'fire')}{more}. Times are UTC.", margin=0)
        labelled(out, "", "`harness rules explain FIRE_ID` shows why one fired.", margin=0)


def print_holds(holds: list[ListedHold]) -> None:
    with report() as out:
        for number, hold in enumerate(holds):
            if number:
                out.print()
            heading = f"The {hold.scope} {hold.held} is held by {hold.rule} ({hold.level})"
            heading += ", from the hub" if hold.from_hub else ""
            labelled(out, "", heading, margin=0, style="bold")
            labelled(out, "Message", hold.message)
            labelled(out, "Since", f"{moment(hold.since)} UTC")
            if hold.ends:
                labelled(out, "Ends", f"{moment(hold.ends)} UTC, if the service runs and no event renews it")
            elif hold.from_hub:
                labelled(out, "Ends", "when it ends on the hub, or you clear it")
            else:
                labelled(out, "Ends", "when you clear it")
            # Wrapping would break these for copying.
            out.print(f"Fire      {printable(hold.fire_id)}", soft_wrap=True)
            out.print(f"To clear  {hold.clear_command}", soft_wrap=True)


def print_cleared(result: Cleared) -> None:
    cleared = Counter((hold.rule, hold.scope, hold.held) for hold in result.cleared)
    for (rule, scope, held), number in cleared.items():
        holds = "the hold" if number == 1 else counted(number, "hold")
        print(printable(f"Cleared {holds} of {rule} on the {scope} {held}."))
    for rule, scope, held in dict.fromkeys((hold.rule, hold.scope, hold.held) for hold in result.remaining):
        print(printable(f"The {scope} {held} is still held by {rule}."))


def print_allowance(result: Allowance) -> None:
    rules, until = ", ".join(result.rules), moment(result.until)
    print(
        printable(f"The session {result.session} may make that call once, past {rules}, until {until} UTC.")
    )
    print("Tell the agent to try it again, unchanged.")


def print_verification(result: Verification) -> None:
    for each in result.differences[:_MOST_DIFFERENCES]:
        where = f"{each.rule}@{each.hash[:8]} at {moment(each.at)} (seq {each.seq})"
        what = f"target {json.dumps(each.target)}, {each.mode}, {each.level}"
        print(printable(f"{_SIDES[each.only_in]}: {where}: {what}, aggregates {json.dumps(each.aggregates)}"))
    if (more := len(result.differences) - _MOST_DIFFERENCES) > 0:
        print(f"… and {more:,} more; --json lists them all")
    for fire in result.unauthorised[:_MOST_DIFFERENCES]:
        print(printable(f"unauthorised: {fire.fire_id}: {fire.reason}"))
    for gap in result.unverified:
        span = f" before {moment(gap.until)}" if gap.until else ""
        print(printable(f"unverified: {gap.rule}@{gap.hash[:8]}{span}: {gap.reason}"))
    replayed = f"{counted(result.rows, 'live event')} and {counted(result.ticks, 'tick')}"
    if not result.ok:
        faults = len(result.differences) + len(result.unauthorised)
        print(f"Failed: {counted(faults, 'difference')} in a replay of {replayed}.")
    elif result.rows or result.ticks or result.fires or result.unverified:
        gaps = ", apart from what is unverified above" if result.unverified else ""
        print(f"No difference{gaps}: a replay of {replayed} gives the log's {counted(result.fires, 'fire')}.")
    else:
        print("Nothing to verify: the journal holds nothing that the service evaluated live.")
