"""Facts, and a refresh of the votes' weights, in the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console

from backtest.wording import moment
from cli.output import complain, report
from cli.reports.layout import labelled, plain_table
from fleet_memory.facts.fact import CONFIDENCE_PER_COMMIT
from harness_policy.text import counted, printable
from harness_policy.times import MINUTE, SECOND, format_duration
from policy_service.api.facts import Facts
from policy_service.features.fact_views import FactDetail, FactView, Reckoning, Veto, VoteView

if TYPE_CHECKING:
    from policy_service.workflows.weights import Refresh

_MARGIN = 12
_STANCES = {"support": "for", "contradict": "against"}


def print_facts(found: Facts) -> None:
    _print_all(
        found, "No facts. Agents record them through `harness mcp`, and you with `harness facts assert`."
    )


def print_recalled(found: Facts, repo: str) -> None:
    if_none = f"No fact of {printable(repo)} has those words. `harness facts list` shows every repo's."
    _print_all(found.model_copy(update={"omitted": 0}), if_none)


def print_pending(found: Facts) -> None:
    advice = "`harness facts retract ID` vetoes one; `harness facts why ID` shows its votes."
    _print_all(found, "No fact is waiting to reach the fleet.", advice)


def _print_all(found: Facts, if_none: str, advice: str = "") -> None:
    if not found.facts:
        print(if_none)
        return
    with report() as out:
        for fact in found.facts:
            _print_brief(out, fact)
        if found.omitted:
            out.print(f"{counted(found.omitted, 'more fact')} left out; raise --limit.")
        labelled(out, "", advice, margin=0)


def print_outcome(fact: FactView) -> None:
    said = "retracted" if fact.status == "retracted" else f"{fact.status} in {printable(fact.scope)}"
    print(f"{fact.id}: {said}")


def print_detail(detail: FactDetail) -> None:
    fact, reasons = detail.fact, {vote.run: vote.reason for vote in detail.votes}
    with report() as out:
        print_head(out, fact)
        labelled(out, "Anchors", *fact.anchors, margin=_MARGIN)
        labelled(out, "Evidence", *fact.evidence, margin=_MARGIN)
        table = plain_table("When (UTC)", "What", "Status", "By", "Why")
        for each in detail.changes:
            what = {"status_changed": each.reason, "voted": f"{each.stance}ed"}.get(each.type, each.type)
            why = reasons[each.run] if each.type == "voted" else each.detail
            table.add_row(moment(each.at), what, each.status, printable(each.run), printable(why))
        out.print()
        out.print(table)


def print_reckoning(reckoning: Reckoning) -> None:
    fact, tally, needs = reckoning.fact, reckoning.tally, reckoning.needs
    with report() as out:
        print_head(out, fact)
        out.print()
        if fact.kind != "asserted":
            out.print(f"A fact of the kind {fact.kind} takes no votes.")
            return
        votes = plain_table("Run and its repo", "Model", "Vote", "Start x record")
        for vote in reckoning.votes:
            cells = vote.model or "unknown", _STANCES[vote.stance], _weighing(vote)
            votes.add_row(f"{printable(vote.run)}\n  {printable(vote.repo)}", *map(printable, cells))
        families = plain_table("Family", "Upheld", "Retracted", "Record", "For", "Against", "Capped")
        for each in tally.by_family:
            amounts = (f"{amount:.2f}" for amount in (each.record, each.supporting, each.contradicting))
            name = printable(each.family) or "(none)"
            families.add_row(name, str(each.upheld), str(each.retracted), *amounts, f"{each.net:+.2f}")
        bar = plain_table("Promotion", "Has", "Needs", "")
        for name in ("repos", "families", "runs", "score"):
            has, wanted = getattr(tally, name), getattr(needs, name)
            form = ".2f" if name == "score" else ","
            bar.add_row(name, format(has, form), format(wanted, form), "met" if has >= wanted else "not met")
        for table in (votes, families, bar):
            if table.row_count:
                out.print(table)
                out.print()
        formula = (
            "A family's record is (4 + upheld) / (5 + upheld + retracted) / 0.8, within 0.25 to 1.25. "
            f"The score adds each family's weight for minus against, both capped at {needs.family_cap:g}."
        )
        labelled(out, "", formula, margin=0)
        if reckoning.weights_fault:
            out.print("No model has a family, so votes promote nothing:")
            for fault in reckoning.weights_fault.splitlines():
                labelled(out, "", fault, margin=2)
        else:
            labelled(out, "", f"Weights: {reckoning.weights_source}", margin=0)


def _print_brief(out: Console, fact: FactView) -> None:
    notes = [fact.status, fact.scope, fact.kind, f"confidence {fact.confidence:.2f}"]
    if fact.kind == "asserted":
        notes.append(f"{fact.supporting} for, {fact.contradicting} against")
    if fact.untrusted:
        notes.append("untrusted")
    out.print(printable(f"{fact.id}  {'  '.join(notes)}"), style="bold")
    labelled(out, "", f"{fact.subject} {fact.predicate}: {fact.value}", margin=2)
    if fact.veto:
        labelled(out, "", veto_text(fact.veto), margin=2, style="yellow")
    out.print()


def print_head(out: Console, fact: FactView) -> None:
    if fact.until:
        end = f"to {moment(fact.until)} UTC"
    else:
        end = (
            f"to {moment(fact.expires_at)} UTC, unless supported again"
            if fact.expires_at
            else "UTC, with no end set"
        )
    halved = ", halved while suspect" if fact.status == "suspect" else ""
    churn = f"{CONFIDENCE_PER_COMMIT} ^ {counted(fact.commits, 'commit')} on its anchors{halved}"
    source = f"{fact.run} ({fact.model or 'model unknown'})" if fact.run else fact.kind
    for label, value in (
        ("Fact", fact.id),
        ("Subject", fact.subject),
        ("Says", f"{fact.predicate}: {fact.value}"),
        ("Scope", fact.scope),
        ("Status", fact.status + (f" ({fact.reason})" if fact.reason not in ("", fact.status) else "")),
        ("Valid", f"from {moment(fact.since)} {end}"),
        ("Confidence", f"{fact.confidence:.2f}" + (f" = {churn}" if fact.anchors else "")),
        ("Source", source + (f"; untrusted: {fact.untrusted_because}" if fact.untrusted else "")),
    ):
        labelled(out, label, value, margin=_MARGIN)
    if fact.veto:
        labelled(out, "Veto", veto_text(fact.veto), margin=_MARGIN)


def veto_text(veto: Veto) -> str:
    left = format_duration(-(-veto.seconds_left * SECOND // MINUTE) * MINUTE)
    if veto.ends_at:
        return f"Reaches the fleet in {left}, at {moment(veto.ends_at)} UTC, unless you retract it."
    return {
        "operator_only": "Untrusted, so it reaches the fleet only by `harness facts promote`.",
        "paused": f"Its veto window is paused while it is suspect, with {left} left.",
        "untold": f"Its veto window of {left} starts when the operator is told.",
    }[veto.state]


def _weighing(vote: VoteView) -> str:
    if not vote.counted:
        return "0: the run had been shown the fact"
    if vote.untrusted_because:
        return f"0: {vote.untrusted_because}"
    return f"{vote.start_weight:.2f} x {vote.record:.2f} = {vote.weight:.2f}"


def print_refresh(result: "Refresh") -> None:
    for warning in result.warnings:
        complain("warning", warning)
    if result.changes:
        width = max(len(name) for name in ("Model", *(each.model for each in result.changes)))
        print(f"{'Model':<{width}}  Starting weight")
        for each in result.changes:
            print(f"{printable(each.model):<{width}}  {each.before:.2f} -> {each.after:.2f}")
        print()
    endings = {
        "unchanged": f"The policy repo {result.policy_repo} already has these scores.",
        "dry_run": "Nothing was pushed or opened.",
        "opened": f"Opened {result.url}; it applies once it is merged and `harness policy sync` has run.",
        "already_open": f"Already proposed in {result.url}",
        "declined": f"These scores were declined in {result.url}; reopen that to take them after all.",
    }
    print(printable(endings[result.state]))
