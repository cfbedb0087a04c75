"""A fire as a row, its explanation, and the hops from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from backtest.results import Fire
from backtest.wording import command_text, detail_lines
from cli.console.pages.cells import LINK_COLUMNS, ago, link_row, run_hops, short_name, utc, word
from cli.console.sheet import Action, Cell, ChangeKey, Column, Hop, Page, Printed, Row, Sheet, Table
from cli.reports.explain import print_explanation
from harness_policy.nodes import file_node, node_id, run_node
from policy_engine.levels import Action as FireAction
from policy_engine.live.fire_views import FireVerdict, JudgedFire
from policy_engine.rules.rule import parse_fire_id
from policy_service.api.groups import Api
from policy_service.api.live import VerdictRequest
from policy_service.features.allow import AllowRequest
from policy_service.features.explain import ExplainRequest

_MOST_ROWS = 50


@dataclass(frozen=True)
class Explained(Page):
    """Why a rule fired."""

    fire_id: str
    since: str | None = None
    """That of the backtest which found it."""
    context: bool = False

    live = False
    store_use = "read"
    waiting = "Replaying the rule at this event…"

    @property
    def title(self) -> str:
        return "transcript" if self.context else f"why {parse_fire_id(self.fire_id).rule} fired"

    def load(self, api: Api) -> Sheet:
        why = api.rules.explain(
            ExplainRequest(
                fire_id=self.fire_id,
                since=self.since,
                most_rows=_MOST_ROWS,
                commands="if_allowed",
                context=self.context,
            )
        )
        event = why.row.event
        run, harness, repo = (event.get(name, "") for name in ("run", "harness", "repo"))
        paths = event.get("paths") or [event.get("path")]
        nodes = [
            *(run_node(each) for each in (run, *event.get("runs", ())) if each),
            *(file_node(repo, path) for path in paths if repo and path),
            *([node_id("harness", harness)] if harness else []),
            *([event["subject"]] if event.get("subject") else []),
        ]
        links = Table("Go to", LINK_COLUMNS, [link_row(node) for node in dict.fromkeys(nodes)])
        verdicts = verdict_keys(self.fire_id) if why.action else []
        allow = _allow_keys(self.fire_id) if why.action and why.action.refuses else []
        keys = [*run_hops(run), *allow, *verdicts]
        if why.details and why.details.transcript and not self.context:
            keys.append(Hop("t", "transcript", replace(self, context=True)))
        return Sheet([Printed(partial(print_explanation, why, True)), links], keys)


def fire_table(
    title: str,
    fires: Sequence[JudgedFire] | Sequence[Fire],
    note: str,
    *,
    with_rule: bool = False,
    since: str | None = None,
) -> Table:
    """`since` is that of the backtest which found them, if they are not the service's."""
    columns = [Column(), Column(fit="middle"), Column(fit="end"), Column(fit="right"), Column()]
    return Table(title, columns, [_fire_row(fire, with_rule, since) for fire in fires], note)


def fire_hops(fire_id: str, run: str, since: str | None = None) -> list[Action]:
    return [Hop("enter", "why", Explained(fire_id, since)), *run_hops(run)]


def verdict_keys(fire_id: str) -> list[Action]:
    def key(verdict: FireVerdict) -> ChangeKey:
        request = VerdictRequest(fire_id=fire_id, verdict=verdict)
        return ChangeKey(
            verdict[0], verdict, lambda api: api.live.verdict(request), f"Judged {verdict}: {fire_id}"
        )

    return [key("useful"), key("noise")]


def _allow_keys(fire_id: str) -> list[Action]:
    """None for the end of a turn, which refused no call."""
    request, fire = AllowRequest(fire_id=fire_id), parse_fire_id(fire_id)
    if not fire.event_id.startswith("attempt:"):
        return []
    done = "Allowed once, for an hour. Tell the agent to try that call again."
    question = f"Let the call that {fire.rule} refused through once?"
    return [ChangeKey("a", "allow", lambda api: api.live.allow(request), done, question)]


def _fire_row(fire: JudgedFire | Fire, with_rule: bool, since: str | None) -> Row:
    actions = fire_hops(fire.id, fire.run, since)
    done, verdict = "nothing; a backtest found it", None
    target = short_name(fire.target)
    what: Cell = fire.message.removeprefix(f"{target} ")
    level = word(fire.level)
    if isinstance(fire, JudgedFire):
        actions += [*(_allow_keys(fire.id) if fire.action.refuses else ()), *verdict_keys(fire.id)]
        done, verdict = fire.action.description, fire.verdict
        if fire.member_action:
            done += f"; on its machine {fire.member_action.description}"
        if fire.allowed_at:
            done += f"; you allowed the call at {utc(fire.allowed_at)}"
        if fire.action in (FireAction.ALLOWED, FireAction.UNSAID, FireAction.DEFERRED):
            level = word(fire.action)
        if fire.mode == "shadow":
            done, level = f"nothing, in shadow; its level was {fire.level}", word("shadow")
        if with_rule:
            what = fire.rule
    return Row(
        fire.id,
        [level, (target, "bold"), what, ago(fire.at), word(verdict)],
        actions,
        [
            ("Message", fire.message),
            *(detail_lines(fire.details, fire.at) or {"Call": command_text(fire)}).items(),
            ("Action", done),
            ("Where", " ".join(filter(None, (fire.repo, fire.branch and f"on {fire.branch}", fire.path)))),
            ("Machine", fire.machine),
            ("When", utc(fire.at)),
            ("Run", fire.run),
            ("Fire", fire.id),
        ],
    )
